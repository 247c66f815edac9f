"""Listing and checking the values of any config, by the dotted names that flags use."""

import math
from collections.abc import Collection
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from mixmatch_jax.errors import require

_SCALARS = [each for kind in (bool, int, float, str) for each in (kind, kind | None)]

Settings = dict[str, Any]
"""Values by the dotted names that flags use, such as {"methods.mixmatch.alpha": 0.5}."""
Reasons = dict[str, str]
"""For each setting that has no effect, why it has none."""


class OneOf(NamedTuple):
    """In a field's `Annotated` type, the values that its flag takes."""

    choices: Collection[str]


class AtLeast(NamedTuple):
    """In a field's `Annotated` type, the least value that its flag takes."""

    least: int


def flat_settings(config: Any, prefix: str = "") -> Settings:
    """A config's values, or those of nested dictionaries, under the dotted names that flags use."""
    if is_dataclass(config):
        config = {each.name: getattr(config, each.name) for each in fields(config) if each.repr}
    if not isinstance(config, dict):
        return {prefix.removesuffix("."): config}
    settings: Settings = {}
    for name, branch in config.items():
        settings |= flat_settings(branch, f"{prefix}{name}.")
    return settings


def check_types(config: Any, prefix: str = "") -> None:
    """Refuses a scalar that has the wrong type or is not finite, anywhere in a nested config."""
    for setting in fields(config):
        name, value = prefix + setting.name, getattr(config, setting.name)
        kind: Any = setting.type
        if is_dataclass(value):
            check_types(value, f"{name}.")
        elif kind in _SCALARS:
            int_for_float = isinstance(value, int) and isinstance(0.0, kind)
            expected = getattr(kind, "__name__", kind)
            require(
                isinstance(value, kind) or int_for_float, f"{name} is {value!r}; use {expected}."
            )
        if isinstance(value, float):
            require(math.isfinite(value), f"{name} is {value}; use a finite number.")


def at_least(least: int, config: object, *names: str, prefix: str = "") -> None:
    """Refuses any of these settings that is set and below `least`."""
    for name in names:
        value = getattr(config, name)
        require(value is None or value >= least, f"{prefix}{name} is {value}; use {least} or more.")


def below_one(config: object, *names: str, prefix: str = "") -> None:
    """Refuses any of these settings that is set and outside [0, 1)."""
    for name in names:
        value = getattr(config, name)
        require(0 <= (value or 0) < 1, f"{prefix}{name} is {value}; use 0 or more, and below 1.")
