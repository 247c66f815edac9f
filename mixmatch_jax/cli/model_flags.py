"""Flags of the commands that use towers or a trained model."""

from typing import Any

from absl import flags

from mixmatch_jax.data.encoders import DEFAULT_PICTURE_TOWER, DEFAULT_TEXT_TOWERS
from mixmatch_jax.inference.classifier import Classifier, load
from mixmatch_jax.runtime.precision import PRECISIONS


def define_flags(values: flags.FlagValues, *, model: bool, towers: bool) -> None:
    """Defines the flags that choose a model, its towers, and how a table's pictures are read.

    Args:
        values: the command's flags.
        model: whether the command takes a trained model, in --model.
        towers: whether it can work from pre-trained towers, with no trained model.
    """
    picture_help, text_help = [], []
    if towers:
        picture_help.append(
            "The pre-trained picture encoder (tower), as a Hugging Face Hub id or a folder. "
            f"Unset, {DEFAULT_PICTURE_TOWER}."
        )
        text_help.append(
            "The pre-trained text encoders (towers), as Hugging Face Hub ids or folders. "
            f"Unset, {','.join(DEFAULT_TEXT_TOWERS)}."
        )
    if model:
        picture_help.append(
            "With --model, needed only if the folder of its picture tower has moved: the new path."
        )
        text_help.append(
            "With --model, needed only if the folders of its text towers have moved: the new paths."
        )
    flags.DEFINE_string("extractor", None, " ".join(picture_help), values)
    flags.DEFINE_list("text_towers", None, " ".join(text_help), values)
    flags.DEFINE_enum(
        "precision",
        "auto",
        PRECISIONS,
        "The number type to compute in. auto is bfloat16 where the hardware supports it, and "
        "float32 elsewhere.",
        values,
    )
    flags.DEFINE_string(
        "images",
        None,
        "The folder that the table's picture paths are relative to. Unset, the table's folder.",
        values,
    )
    flags.DEFINE_bool(
        "drop_missing",
        False,
        "Skip the rows that lack a sentence or a readable picture, or that cannot be used for "
        "another reason. Otherwise a row with an empty cell is kept, and the rest are errors.",
        values,
    )
    if model:
        flags.DEFINE_string(
            "model",
            None,
            "A model's folder, from `fit`, `train` or `convert`.",
            values,
            required=not towers,
        )
    if model and not towers:
        flags.DEFINE_integer(
            "max_tokens",
            None,
            "Cut sentences to this many tokens. Unset, the limit that the model was trained with.",
            lower_bound=3,
            flag_values=values,
        )


def load_arguments(values: flags.FlagValues) -> dict[str, Any]:
    """The keyword arguments for `load`, except `extractor`, from the flags that the command has."""
    names = ("text_towers", "precision", "max_tokens")
    return {name: values[name].value for name in names if name in values}


def loaded_model(values: flags.FlagValues) -> Classifier:
    return load(values.model, extractor=values.extractor, **load_arguments(values))
