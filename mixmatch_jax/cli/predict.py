"""`mixmatch-jax predict`."""

import os
import sys
from typing import Any

from absl import flags

from mixmatch_jax.cli import model_flags, runtime, table_flags
from mixmatch_jax.errors import require
from mixmatch_jax.inference.prediction import (
    PREDICTIONS,
    csv_lines,
    has_many_answers,
    predict,
    stream_predictions,
)
from mixmatch_jax.runtime import outputs
from mixmatch_jax.training.compilation import cache_compilations


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    model_flags.define_flags(values, model=True, towers=False)
    flags.DEFINE_string("table", None, "A table of sentences and pictures.", values)
    flags.DEFINE_string("sentence", None, "Or one sentence, to go with --images.", values)
    values["images"].help += " Without --table, the picture files of one row: A,B."
    values["extractor"].help += " With --features, the name of what made them."
    values["drop_missing"].help += " They stay in the output, blank and with the reason."
    flags.DEFINE_string(
        "output", None, "A CSV file for the predictions. Unset, they print.", values
    )
    table_flags.define_flags(values, "sentence", "id")
    runtime.define_code_flag(values)


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    usage = "Give --sentence and --images, or else --table."
    one = not values.table
    require((values.sentence or values.images) if one else values.sentence is None, usage)
    inputs = [values.table, values.features]
    output = values.output and outputs.output_file(values.output, PREDICTIONS, inputs)
    cache_compilations()
    runtime.run_code(values)
    model = model_flags.loaded_model(values)
    if one:
        require(values.images or not model.task.num_images, usage)
        whole = os.path.exists(values.images or "")  # one file may have a comma in its name
        names = [values.images] if whole else map(str.strip, (values.images or "").split(","))
        options = table_flags.options(values, images=None)
        row = predict(model, values.sentence, list(filter(None, names)), options)
        if not output:
            shown = [row.prediction] if has_many_answers(model.task) else model.classes
            probabilities = {name: row.probabilities[name] for name in shown}
            return {"prediction": row.prediction, "probabilities": probabilities}
    rows = [row] if one else stream_predictions(model, values.table, table_flags.options(values))
    lines = csv_lines(rows, model.task, problems=values.drop_missing)
    if output:
        with outputs.writing(output, PREDICTIONS) as file:
            file.write("\ufeff".encode())  # with a byte-order mark, Excel reads accents as UTF-8
            file.writelines(line.encode() for line in lines)
    else:
        sys.stdout.writelines(lines)
    return None
