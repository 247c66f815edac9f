"""The `--config` flag and its `--config.NAME=VALUE` overrides."""

import contextlib
import os
import re
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import config_flags

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.config.overrides import overridden, require_known
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.settings import Settings, flat_settings

_OVERRIDE = re.compile(r"--?(?:no)?config\.([^=]*)")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")  # as in C:\configs, whose colon starts no argument
_ONLY_IN_FILES = ("arms", "optimizer.transformation")
_SHIPPED = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("configs/*.py"))}


def define_config(values: flags.FlagValues, argv: list[str], kind: type) -> list[str]:
    """Defines the flag and its overrides, and returns the arguments without `--config` itself.

    The file is loaded first, so that overrides may come before it on the command line.
    """
    file, others = _take_config_file(argv)
    config = kind() if file is None else load_config(file, kind)
    settings = flat_settings(config)
    for match in filter(None, map(_OVERRIDE.match, others)):
        require(match[1] not in _ONLY_IN_FILES, f"{match[1]} can be set only in a config file.")
        require_known(match[1], settings, "--config.")
    config_flags.DEFINE_config_dataclass(
        "config", config, _help(kind, settings), flag_values=values, sys_argv=others
    )
    values["config"].default_as_str = None
    values["config"].from_file = config  # type: ignore[attr-defined]
    return others


def _help(kind: type, settings: Settings) -> str:
    text = "A Python file whose get_config() returns the settings"
    if shipped := _shipped_names(kind):
        text += f", or the name of one that comes with the package: {', '.join(shipped)}"
    text += (
        ". In FILE:TEXT, the text is passed to get_config(). Unset, the defaults apply. "
        "--config.NAME=VALUE overrides one setting. The docs explain the settings. These are "
        "their defaults without a config file, where None means unset:"
    )
    lines = [f"{name}={value}" for name, value in settings.items() if name not in _ONLY_IN_FILES]
    return "\n".join([text, *lines])


def _shipped_names(kind: type) -> list[str]:
    """The package's configs of this kind, going by their annotations so that none has to run."""
    returns = f"-> {kind.__name__}:"
    return [name for name, path in _SHIPPED.items() if returns in path.read_text("utf-8")]


def given_config(values: flags.FlagValues) -> Any:
    """The file's config, with the flags applied by the same rules as a study's arm."""
    parsed = flat_settings(values.config)
    names = [name.removeprefix("config.") for name in values if name.startswith("config.")]
    from_file = values["config"].from_file  # type: ignore[attr-defined]
    return overridden(from_file, {name: parsed[name] for name in names})


def run_file(path: str, flag: str) -> dict[str, Any]:
    """Runs a user's Python file, which may import files beside it, and returns its globals."""
    require(os.path.isfile(path), f"The file {path!r} does not exist; check {flag}.")
    sys.path.append(os.path.dirname(os.path.abspath(path)))
    with _as_user_error(path):
        return runpy.run_path(path)


@contextlib.contextmanager
def _as_user_error(code: str) -> Iterator[None]:
    """Reports an exception in the user's own `code` in one line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{code} failed with {error!r}; fix that file.") from error


def load_config(name: str, kind: type) -> Any:
    """Calls a file's `get_config`, with whatever follows a colon in `name` as its argument."""
    drive = name[:2] if _DRIVE.match(name) else ""
    path, colon, argument = name.removeprefix(drive).partition(":")
    path = drive + path
    if path not in _SHIPPED and not os.path.isfile(path):
        shipped = ", ".join(_shipped_names(kind))
        choices = f"a file, or one of {shipped}" if shipped else "a file"
        raise UserError(f"The file {path!r} does not exist; give --config {choices}.")
    names = run_file(str(_SHIPPED.get(path, path)), "--config")
    require("get_config" in names, f"{path} has no get_config(); define one that returns a config.")
    with _as_user_error(f"get_config() of {path}"):
        config = names["get_config"](argument) if colon else names["get_config"]()
    require(
        type(config) is kind,
        f"{path} gives a {type(config).__name__}, and this command takes a {kind.__name__}.",
    )
    if isinstance(config, TrainConfig):
        config.register_method()  # so that flags can reach its hyperparameters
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
