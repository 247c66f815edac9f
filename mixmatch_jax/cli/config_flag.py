"""The `--config` flag and its `--config.NAME=VALUE` overrides."""

import dataclasses
import difflib
import os
import re
import runpy
from typing import Any

from absl import flags
from ml_collections import config_flags

from mixmatch_jax.config import TrainConfig, flat_settings
from mixmatch_jax.errors import UserError, require

_OVERRIDE = re.compile(r"--?(?:no)?config\.([^=]*)")


def define_config(values: flags.FlagValues, argv: list[str], kind: type) -> list[str]:
    """Loads the file first, so that overrides may stand anywhere. Returns the other arguments."""
    file, others = _take_config_file(argv)
    config = kind() if file is None else load_config(file, kind)
    settings = flat_settings(dataclasses.asdict(config))
    for match in filter(None, map(_OVERRIDE.match, others)):
        close = difflib.get_close_matches(match[1], settings, n=1, cutoff=0.5)
        hint = f"did you mean --config.{close[0]}?" if close else "--help lists them."
        require(match[1] in settings, f"There is no setting --config.{match[1]}; {hint}")
    help_text = (
        "A Python file whose get_config() returns the settings. --config.NAME=VALUE overrides "
        "one. The names, and their values without a file:\n"
    ) + "\n".join(f"{name}={value}" for name, value in settings.items() if name != "arms")
    config_flags.DEFINE_config_dataclass(
        "config", config, help_text, flag_values=values, sys_argv=others
    )
    values["config"].default_as_str = None
    return others


def settle_overrides(values: flags.FlagValues) -> None:
    """Makes each flag count: it beats a rival setting from the file, or else is refused."""
    config = values.config
    given = {name.removeprefix("config.") for name in values if name.startswith("config.")}
    for weaker, stronger in (("epochs", "steps"), ("data.labeled_fraction", "data.labeled_count")):
        require(
            not {weaker, stronger} <= given,
            f"Give --config.{weaker} or --config.{stronger}, not both.",
        )
    if "epochs" in given:
        config.steps = None
    if "data.labeled_fraction" in given:
        config.data.labeled_count = None
    if type(config) is TrainConfig:
        for name in given:
            require(
                not name.startswith("methods.") or name.startswith(f"methods.{config.method}."),
                f"--config.{name} has no effect, as the method is {config.method}; "
                "set --config.method too.",
            )


def load_config(name: str, kind: type) -> Any:
    """Calls a file's `get_config`, with whatever follows a colon in `name` as its argument."""
    path, colon, argument = name.partition(":")
    require(os.path.isfile(path), f"The config file {path!r} does not exist; check --config.")
    try:
        config = runpy.run_path(path)["get_config"](*[argument] * bool(colon))
    except UserError:
        raise
    except Exception as error:  # the file is the user's own code
        raise UserError(f"get_config() of {path} failed with {error!r}; fix that file.") from error
    require(
        type(config) is kind,
        f"{path} gives a {type(config).__name__}, and this command takes a {kind.__name__}.",
    )
    return config


def _take_config_file(argv: list[str]) -> tuple[str | None, list[str]]:
    file, others, arguments = None, [], iter(argv)
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if name in ("--config", "-config"):
            file = os.path.expanduser(value if equals else next(arguments, ""))
        else:
            others.append(argument)
    return file, others
