"""`mixmatch-jax prepare`."""

from absl import flags

from mixmatch_jax.data.prepare import READERS, prepare


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_enum("format", None, list(READERS), "The corpus.", values, required=True)
    flags.DEFINE_string(
        "source", None, "An annotation file, or a folder of them.", values, required=True
    )
    flags.DEFINE_string(
        "features", None, "For nlvr2: a TSV file of features, its zip, or a folder of them.", values
    )
    flags.DEFINE_string("output", None, "A new folder for the store.", values, required=True)
    flags.DEFINE_bool("drop_missing", False, "Leave out examples whose images are missing.", values)


def run(values: flags.FlagValues) -> None:
    prepare(
        values.format,
        values.source,
        values.output,
        features=values.features,
        drop_missing=values.drop_missing,
    )
