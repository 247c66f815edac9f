"""Flags of the commands that read a user's table."""

import dataclasses
from typing import Any

from absl import flags

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.inference.tables import SETTINGS, table_options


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
    flags.DEFINE_integer(
        "frames",
        None,
        "How many frames to take from each video. Unset, as the model was trained, or else 8.",
        flag_values=values,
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
        flags.DEFINE_string(
            "label_separator",
            None,
            "What stands between the labels of a row that may have several, such as ';'. "
            "A row with none of the classes says none. A model remembers it.",
            values,
        )
        flags.DEFINE_bool(
            "soft_labels",
            False,
            "Take a cell's labels as several people's answers, and score them as VQA does.",
            values,
        )


def settings(values: flags.FlagValues) -> dict[str, Any]:
    """Those of the flags that the command has, as keyword arguments of `fit` and its like."""
    names = (name for name in values if name in SETTINGS or name.endswith("_column"))
    return {name: values[name].value for name in names}


def options(values: flags.FlagValues, **overrides: Any) -> Options:
    names = (name for name in ("features", "extractor") if name in values)
    sources: dict[str, Any] = {name: values[name].value for name in names}
    return dataclasses.replace(table_options(**settings(values)), **sources | overrides)
