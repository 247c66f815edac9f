"""`mixmatch-jax embed`."""

from absl import flags

from mixmatch_jax.cli import model_flags, runtime, table_flags
from mixmatch_jax.inference.embedding import embed
from mixmatch_jax.training.compilation import cache_compilations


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
    cache_compilations()
    runtime.run_code(values)
    loading = model_flags.load_arguments(values)
    embed(values.table, values.output, table_flags.options(values), model=values.model, **loading)
