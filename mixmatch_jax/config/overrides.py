"""Changing a config's settings by name, as flags and a study's arms do."""

import copy
import difflib
import functools
from typing import Any, TypeVar

from mixmatch_jax.config import RunConfig, TrainConfig
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.methods import Method
from mixmatch_jax.settings import Settings, flat_settings

Config = TypeVar("Config", bound=RunConfig)

# Each pair sets one thing in two ways. If both were set, the second would take precedence.
_ALTERNATIVES = (
    ("epochs", "steps"),
    ("data.labeled_fraction", "data.labeled_count"),
    ("data.labeled_fraction", "data.labeled_ids"),
    ("data.labeled_count", "data.labeled_ids"),
    ("from_bert", "init_from"),
)


def overridden(config: Config, settings: Settings, *, shared: bool = False) -> Config:
    """A copy of the config with these settings. Its own settings that they make unused are reset.

    The copy remembers the names that were given, so that `validate` refuses one that has no effect.
    `shared` means that the config also serves other runs, as a study's does. Then the copy resets
    every setting that it does not use, and not only those that these settings made unused.
    """
    new, defaults = copy.deepcopy(config), flat_settings(type(config)())
    if isinstance(new, TrainConfig):
        new.register_method()
    unused_before = {} if shared else new.unused()
    if isinstance(new, TrainConfig) and isinstance(settings.get("method"), Method):
        new.method = settings["method"]
        new.register_method()
        settings = settings | {"method": new.method}
    known = flat_settings(new)
    for name, value in settings.items():
        require_known(name, known)
        _assign(new, name, value)
    given = {name for name, value in settings.items() if value not in (None, "")}
    for weaker, stronger in _ALTERNATIVES:
        require(not {weaker, stronger} <= given, f"Set {weaker} or {stronger}, not both.")
        if weaker in given:
            _assign(new, stronger, None)
    to_reset = new.unused().keys() - unused_before.keys() - given
    if "init_from" in given and known.get("from_bert"):  # `model` described layers around BERT
        to_reset |= {name for name in known if name.startswith("model.")} - given
    for name in to_reset:
        if name in defaults and not name.startswith(new.may_be_unused):
            _assign(new, name, defaults[name])
    new.overridden = (config.overridden - to_reset - settings.keys()) | given
    return new


def require_known(name: str, known: Settings, prefix: str = "") -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
        hint = f"did you mean {prefix}{close[0]}?" if close else "--help lists them."
        raise UserError(f"There is no setting {prefix}{name}; {hint}")


def _assign(config: RunConfig, name: str, value: Any) -> None:
    *parents, leaf = name.split(".")
    holder = functools.reduce(getattr, parents, config)
    if isinstance(holder, dict):
        holder[leaf] = value
    else:
        setattr(holder, leaf, value)
