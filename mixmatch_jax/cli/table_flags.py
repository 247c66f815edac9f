"""Flags of the commands that read a user's table."""

from typing import Any

from absl import flags

from mixmatch_jax.data.readers.corpus import Columns, Options

_OPTIONS = ("features", "images", "extractor", "grid", "cache", "drop_missing", "literal_labels")


def define_flags(values: flags.FlagValues, *kinds: str, features: bool = True) -> None:
    """`kinds` are the columns that the command reads besides the images, such as "label"."""
    if features:
        flags.DEFINE_string(
            "features",
            None,
            "Ready-made features: a TSV file, its zip, or a folder of those or of .npz files.",
            values,
        )
    flags.DEFINE_string("cache", None, "A folder that keeps a tower's features for reuse.", values)
    flags.DEFINE_list(
        "image_column",
        None,
        "The table's columns of pictures. Unset, image or image0, image1 and so on. Empty, none.",
        values,
    )
    for kind in kinds:
        meaning = f"The table's column for the {kind}. Unset, {kind}. Empty, none."
        flags.DEFINE_string(f"{kind}_column", None, meaning, values)
    if "label" in kinds:
        flags.DEFINE_list("missing_labels", [], "Labels that mean no label, such as -1,NA.", values)
        flags.DEFINE_bool(
            "literal_labels",
            False,
            "Take every other label as a class, even if it looks like a mark for no label, "
            "a measurement or a list.",
            values,
        )


def columns(values: flags.FlagValues) -> Columns:
    named = {
        name.removesuffix("_column"): values[name].value
        for name in values
        if name.endswith("_column")
    }
    images = named.pop("image")
    return Columns(images=() if images is None else tuple(images or [""]), **named)


def options(values: flags.FlagValues, **overrides: Any) -> Options:
    """From those of the flags that the command has."""
    given: dict[str, Any] = {name: values[name].value for name in _OPTIONS if name in values}
    if "missing_labels" in values:
        given["missing_labels"] = tuple(values.missing_labels)
    return Options(columns=columns(values), **given | overrides)
