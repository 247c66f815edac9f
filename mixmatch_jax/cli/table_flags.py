"""Flags of the commands that read a user's table."""

from absl import flags

from mixmatch_jax.data.readers.corpus import Columns


def define_flags(values: flags.FlagValues, *kinds: str) -> None:
    flags.DEFINE_string(
        "features",
        None,
        "Ready-made features: a TSV file, its zip, or a folder of those or of .npz files.",
        values,
    )
    flags.DEFINE_string("cache", None, "A folder that keeps the ViT's features for reuse.", values)
    flags.DEFINE_list(
        "image_column", None, "A table's image columns. Unset, image or image0, image1, …", values
    )
    for kind in kinds:
        flags.DEFINE_string(f"{kind}_column", None, f"A table's column for the {kind}.", values)


def columns(values: flags.FlagValues) -> Columns:
    named = {
        name.removesuffix("_column"): values[name].value
        for name in values
        if name.endswith("_column")
    }
    return Columns(images=tuple(named.pop("image") or ()), **named)
