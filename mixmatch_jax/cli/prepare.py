"""`mixmatch-jax prepare`."""

from absl import flags

from mixmatch_jax.cli import table_flags
from mixmatch_jax.data.extraction import DEFAULT_GRID
from mixmatch_jax.data.prepare import READERS, prepare
from mixmatch_jax.training.compilation import cache_compilations
from mixmatch_jax.weights.vit import DEFAULT_VIT


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_enum("format", None, list(READERS), "The corpus.", values, required=True)
    flags.DEFINE_string(
        "source", None, "A table, an annotation file, or a folder of those.", values, required=True
    )
    flags.DEFINE_string("output", None, "A new folder for the store.", values, required=True)
    flags.DEFINE_string(
        "images", None, "A folder of pictures. Unset, a table's paths start at the table.", values
    )
    flags.DEFINE_string(
        "extractor",
        None,
        f"A ViT's Hub id or folder; unset, {DEFAULT_VIT}. With --features, a name for their maker.",
        values,
    )
    flags.DEFINE_integer(
        "grid", None, f"The ViT's regions per side. Unset, {DEFAULT_GRID}.", 1, flag_values=values
    )
    flags.DEFINE_bool(
        "drop_missing",
        False,
        "Leave out examples that lack a sentence, a readable picture or its features.",
        values,
    )
    table_flags.define_flags(values, "sentence", "id", "label", "group", "split")


def run(values: flags.FlagValues) -> None:
    cache_compilations()
    prepare(values.format, values.source, values.output, table_flags.options(values))
