"""Flags of the commands that use towers or a trained model."""

from typing import Any

from absl import flags

from mixmatch_jax.data.encoders import DEFAULT_PICTURE_TOWER, DEFAULT_TEXT_TOWERS
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.inference.loading import load
from mixmatch_jax.runtime.precision import PRECISIONS

_MODEL = "A model's folder, from fit, train or convert."


def define_flags(
    values: flags.FlagValues, *, model: bool, towers: bool, precision: str = "auto"
) -> None:
    """`model` adds --model. `towers` says that the command can also choose towers without one."""
    helps = []
    for kind, default in (
        ("picture tower is", DEFAULT_PICTURE_TOWER),
        ("text towers are", ",".join(DEFAULT_TEXT_TOWERS)),
    ):
        chosen = f"The {kind.rpartition(' ')[0]}, by Hub id or folder. Unset, {default}."
        moved = f"With --model, where its {kind} now, if that was a folder and has moved."
        helps.append(" ".join([chosen] * towers + [moved] * model))
    flags.DEFINE_string("extractor", None, helps[0], values)
    flags.DEFINE_list("text_towers", None, helps[1], values)
    flags.DEFINE_enum("precision", precision, PRECISIONS, "The number type to compute in.", values)
    flags.DEFINE_string(
        "images", None, "The folder where the table's paths start. Unset, the table's own.", values
    )
    flags.DEFINE_bool(
        "drop_missing",
        False,
        "Go on without the rows that cannot be used, such as those with an unreadable picture.",
        values,
    )
    if model:
        flags.DEFINE_string("model", None, _MODEL, values, required=not towers)
    if model and not towers:
        meaning = "Where to cut sentences. Unset, as in training."
        flags.DEFINE_integer("max_tokens", None, meaning, lower_bound=3, flag_values=values)


def loading(values: flags.FlagValues) -> dict[str, Any]:
    names = ("text_towers", "precision", "max_tokens")
    return {name: values[name].value for name in names if name in values}


def loaded_model(values: flags.FlagValues) -> Classifier:
    return load(values.model, extractor=values.extractor, **loading(values))
