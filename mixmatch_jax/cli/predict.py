"""`mixmatch-jax predict`."""

import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mixmatch_jax.cli.model_flags import AnsweringFlags, table_flags
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.data.tables.writing import as_csv, output_table, write_table
from mixmatch_jax.errors import require
from mixmatch_jax.inference.classifier import load
from mixmatch_jax.inference.prediction import (
    PREDICTIONS,
    Prediction,
    as_json,
    predict,
    prediction_rows,
    predictions_of,
)

_USAGE = "Give --sentence and --images, or else --table."


class Command(AnsweringFlags):
    """Classifies one sentence with its pictures, or every row of a table.

    Attributes:
        table: a table of sentences and pictures to classify.
        sentence: instead of --table, one sentence to classify with --images.
        output: the table to write, in the format that its suffix names. Unset, CSV is printed.
        images: without --table, one row's picture files, separated by commas.
        extractor: with --features, the name of the extractor that made them.
        drop_missing: skipped rows stay in the output, with the reason.
    """

    table: str | None = None
    sentence: str | None = None
    output: str | None = None
    borrowed = table_flags("features", labels=False)

    def run(self) -> dict[str, Any] | None:
        options = self.options
        require(self.sentence is None if self.table else self.sentence or options.images, _USAGE)
        inputs = [self.table, options.features]
        output = self.output and output_table(self.output, PREDICTIONS, inputs)
        self.start()
        model = load(self.model, max_tokens=self.max_tokens, **self.towers)
        rows: Iterable[Prediction]
        id_heading = "id"
        if self.table:
            table = open_table(self.table, options, model, labels=False)
            rows = predictions_of(model, table, options, self.target_accuracy)
            id_heading = table.header.get(table.columns.id or "", id_heading)
        else:
            require(options.images or not model.task.num_images, _USAGE)
            files = _picture_files(str(options.images or ""))
            alone, target = replace(options, images=None), self.target_accuracy
            row = predict(model, self.values.sentence, files, alone, target_accuracy=target)
            if not output:
                return as_json(row, model.task)
            rows = [row]
        cells = prediction_rows(
            rows, model.task, problems=options.drop_missing, id_heading=id_heading
        )
        if output:
            write_table(output, PREDICTIONS, cells)
        else:
            sys.stdout.writelines(as_csv([row]) for row in cells)
        return None


def _picture_files(flag: str) -> list[str]:
    """Commas separate the files, unless the whole value is the name of one."""
    if os.path.exists(os.path.expanduser(flag)):
        return [flag]
    return [name.strip() for name in flag.split(",") if name.strip()]
