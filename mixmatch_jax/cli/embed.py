"""`mixmatch-jax embed`."""

import logging

from absl import flags

from mixmatch_jax.cli import model_flags, runtime, table_flags
from mixmatch_jax.data.readers.spreadsheet import TABLE_SUFFIXES
from mixmatch_jax.data.row_encoder import RowEncoder
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import require
from mixmatch_jax.inference.embedding import VECTORS, Chunks, tower_vectors, write_vectors
from mixmatch_jax.runtime import outputs
from mixmatch_jax.training.compilation import cache_compilations

logger = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_string(
        "table", None, "The table of sentences and pictures to embed.", values, required=True
    )
    flags.DEFINE_string(
        "output",
        None,
        "The .npz file to write, with the arrays `id` and `vectors`.",
        values,
        required=True,
    )
    model_flags.define_flags(values, model=True, towers=True)
    values["model"].help += (
        " The vectors are then the input of its classification head. Unset, they are the towers' "
        "own vectors, concatenated."
    )
    values["precision"].help += " Without --model, auto is float32."
    table_flags.define_flags(values, "sentence", "id")
    runtime.define_code_flag(values)


def run(values: flags.FlagValues) -> None:
    output = outputs.output_file(values.output, VECTORS, [values.table, values.features])
    require(
        output.suffix.lower() not in (*TABLE_SUFFIXES, ".npy"),
        f"The vectors are written as a .npz file, which {output.name} does not say; rename it.",
    )
    options = table_flags.options(values)
    cache_compilations()
    runtime.run_code(values)
    chunks: Chunks
    if values.model:
        model = model_flags.loaded_model(values)
        table = open_table(values.table, options, model.inputs, labels=False)
        chunks = (each.features for each in model.table_outputs(table, options))
    else:
        require(not values.features, "--features needs --model; name the model that reads them.")
        rows = Rows.of_table(table := open_table(values.table, options, labels=False))
        precision = "float32" if values.precision == "auto" else values.precision
        towers = RowEncoder.for_rows(rows, values.extractor, values.text_towers, precision)
        chunks = tower_vectors(rows, towers, options.prediction_cache())
    write_vectors(output, [entry.id for entry in table.usable], chunks)
    logger.info(f"Wrote the vectors of {len(table.usable):,} rows to {output}.")
