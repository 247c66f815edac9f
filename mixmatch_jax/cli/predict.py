"""`mixmatch-jax predict`."""

import os
from typing import Any

from absl import flags

from mixmatch_jax.cli import table_flags
from mixmatch_jax.config import PRECISIONS
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.errors import require
from mixmatch_jax.inference.prediction import as_table, predict, predict_table
from mixmatch_jax.runtime import folders
from mixmatch_jax.training.compilation import cache_compilations


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_string(
        "model", None, "A run's folder or a converted model.", values, required=True
    )
    flags.DEFINE_string("sentence", None, "One sentence, to go with --images.", values)
    flags.DEFINE_string(
        "images", None, "Its image files: A,B. With --table, where its paths start.", values
    )
    flags.DEFINE_string("table", None, "Or a table of sentences and images.", values)
    flags.DEFINE_string(
        "output", None, "A CSV file for the predictions. Unset, they print.", values
    )
    flags.DEFINE_string(
        "extractor", None, "Where the model's ViT is now, or the name of --features.", values
    )
    flags.DEFINE_enum("precision", "auto", PRECISIONS, "Of the arithmetic.", values)
    table_flags.define_flags(values, "sentence", "id")


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    one = values.sentence is not None
    require(
        bool(values.images) and not values.table if one else values.table,
        "Give --sentence and --images, or else --table.",
    )
    output = values.output and folders.output_file(values.output, [values.table, values.features])
    options = Options(
        features=values.features,
        images=None if one else values.images,
        cache=values.cache,
        extractor=values.extractor,
        columns=table_flags.columns(values),
    )
    cache_compilations()
    if one:
        whole = os.path.exists(values.images)  # one file may have a comma in its name
        files = [values.images] if whole else [name.strip() for name in values.images.split(",")]
        rows = [predict(values.model, values.sentence, files, options, values.precision)]
    else:
        rows = predict_table(values.model, values.table, options, values.precision)
    if output:
        # With a byte-order mark, Excel reads accents as UTF-8.
        folders.write_text(output, "\ufeff" + as_table(rows))
    elif one:
        return {"prediction": rows[0].prediction, "probabilities": rows[0].probabilities}
    else:
        print(as_table(rows), end="")
    return None
