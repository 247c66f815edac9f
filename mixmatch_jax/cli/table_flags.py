"""The flags that all commands which read a user's table have in common."""

import dataclasses
from typing import Any

from absl import flags

from mixmatch_jax.data.readers.corpus import SETTINGS, Options, table_options
from mixmatch_jax.data.videos import DEFAULT_FRAMES

_COLUMN_HELP = {
    "sentence": "the text",
    "id": "each row's unique id",
    "label": "the labels",
    "group": "the groups, whose rows are never divided between training and validation",
    "split": "each row's split (train, dev or test)",
}


def define_flags(values: flags.FlagValues, *kinds: str, features: bool = True) -> None:
    """Defines the flags for reading a table.

    Args:
        values: the command's flags.
        kinds: the columns that the command reads besides the pictures, such as "label".
        features: whether the command accepts precomputed features in place of pictures.
    """
    if features:
        flags.DEFINE_string(
            "features",
            None,
            "Precomputed region features to use in place of pictures: a TSV file, its zip, or a "
            "folder of those or of .npz files.",
            values,
        )
    flags.DEFINE_string(
        "cache",
        None,
        "A folder in which to keep the features of pictures and sentences, so that later commands "
        "need not encode them again. Unset, pooled vectors are read from your user cache "
        "folder, which fit, suggest and prepare also add to.",
        values,
    )
    flags.DEFINE_list(
        "image_column",
        None,
        "The columns that hold the paths of pictures or videos, separated by commas. Unset, they "
        "are image, video, or image0, image1 and so on. Give an empty value to use no pictures.",
        values,
    )
    flags.DEFINE_integer(
        "frames",
        None,
        "How many evenly spaced frames to take from each video. Unset, it is the number that the "
        f"model was trained with, or else {DEFAULT_FRAMES}.",
        flag_values=values,
    )
    for kind in kinds:
        meaning = (
            f"The column that holds {_COLUMN_HELP[kind]}. Unset, it is the column named {kind}. "
            "Give an empty value to use none."
        )
        flags.DEFINE_string(f"{kind}_column", None, meaning, values)
    if "label" in kinds:
        flags.DEFINE_list(
            "missing_labels",
            [],
            "Values in the label column that mark a row as unlabelled, such as -1,NA.",
            values,
        )
        flags.DEFINE_bool(
            "literal_labels",
            False,
            "Take every label that --missing_labels does not list as a class name, even if it "
            "looks like a missing value, a measurement or a list.",
            values,
        )
        flags.DEFINE_string(
            "label_separator",
            None,
            "Allow several labels per row, separated by this text, such as ';'. Write none for a "
            "row that has none of the classes. Unset, a row has one label, unless the model was "
            "trained with a separator.",
            values,
        )
        flags.DEFINE_bool(
            "soft_labels",
            False,
            "Read the labels in a cell as the answers of several annotators, and score each "
            "answer by how many gave it, as VQA does.",
            values,
        )


def settings(values: flags.FlagValues) -> dict[str, Any]:
    """The values of the command's table flags, as keyword arguments for `fit` or `suggest`."""
    names = (name for name in values if name in SETTINGS or name.endswith("_column"))
    return {name: values[name].value for name in names}


def options(values: flags.FlagValues, **overrides: Any) -> Options:
    """The values of the command's table flags as `Options`, with `overrides` as further fields."""
    names = (name for name in ("features", "extractor") if name in values)
    sources: dict[str, Any] = {name: values[name].value for name in names}
    return dataclasses.replace(table_options(**settings(values)), **sources | overrides)
