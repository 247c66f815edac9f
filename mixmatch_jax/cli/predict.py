"""`mixmatch-jax predict`."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from absl import flags

from mixmatch_jax.cli import model_flags, runtime, table_flags
from mixmatch_jax.data.tables.writing import as_csv, output_table, write_table
from mixmatch_jax.errors import require
from mixmatch_jax.inference.prediction import (
    PREDICTIONS,
    Prediction,
    has_many_answers,
    predict,
    prediction_rows,
    stream_predictions,
)
from mixmatch_jax.training.compilation import cache_compilations

_USAGE = "Give --sentence and --images, or else --table."


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    model_flags.define_flags(values, model=True, towers=False)
    flags.DEFINE_string("table", None, "A table of sentences and pictures to classify.", values)
    flags.DEFINE_string(
        "sentence", None, "Instead of --table, one sentence to classify with --images.", values
    )
    values["images"].help += " Without --table, one row's picture files, separated by commas."
    values["extractor"].help += " With --features, the name of the extractor that made them."
    values["drop_missing"].help += " Skipped rows stay in the output, with the reason."
    flags.DEFINE_string(
        "output",
        None,
        "The table to write, in the format that its suffix names. Unset, CSV is printed.",
        values,
    )
    table_flags.define_flags(values, "sentence", "id")
    runtime.define_code_flag(values)


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    require(values.sentence is None if values.table else values.sentence or values.images, _USAGE)
    inputs = [values.table, values.features]
    output = values.output and output_table(values.output, PREDICTIONS, inputs)
    cache_compilations()
    runtime.run_code(values)
    model = model_flags.loaded_model(values)
    rows: Iterable[Prediction]
    if values.table:
        rows = stream_predictions(model, values.table, table_flags.options(values))
    else:
        require(values.images or not model.task.num_images, _USAGE)
        options = table_flags.options(values, images=None)
        row = predict(model, values.sentence, _picture_files(values.images or ""), options)
        if not output:
            shown = [row.prediction] if has_many_answers(model.task) else model.classes
            probabilities = {name: row.probabilities[name] for name in shown}
            return {"prediction": row.prediction, "probabilities": probabilities}
        rows = [row]
    cells = prediction_rows(rows, model.task, problems=values.drop_missing)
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
