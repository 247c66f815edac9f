"""Writes reference.md from the flags and docstrings: `python docs/write_reference.py`."""

import collections
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import mixmatch_jax
from mixmatch_jax.cli.declaring import Flag, flags_of
from mixmatch_jax.cli.main import COMMANDS
from mixmatch_jax.methods import NAMES
from mixmatch_jax.settings import OneOf

PAGE = Path(__file__).with_name("reference.md")
MEMBERS = {"predict", "predict_proba", "answers", "embed", "save", "suggest", "label", "fit"}
INTRODUCTION = """\
# Commands and API

`docs/write_reference.py` generates this page from the code. `mixmatch-jax COMMAND --help` and
Python's `help` say more, and `--flagfile` reads flags from a file."""


def page() -> str:
    return "\n\n".join([INTRODUCTION, *commands(), *settings(), *python()]) + "\n"


def commands() -> Iterator[str]:
    """A sentence of a flag's help that several commands share is given once, at the end."""
    flags = {
        name: importlib.import_module(f"mixmatch_jax.cli.{name}").Command.declared()
        for name in COMMANDS
    }
    everywhere = [flag for own in flags.values() for flag in own]
    uses = collections.Counter((flag.name, each) for flag in everywhere for each in sentences(flag))
    shared: dict[str, Flag] = {}
    for name, summary in COMMANDS.items():
        yield f"## `{name}`\n\n{summary}"
        own, also = [], []
        for flag in flags[name]:
            if alone := [each for each in sentences(flag) if uses[flag.name, each] == 1]:
                own.append(flag._replace(description=" ".join(alone)))
            if alone != sentences(flag):
                common = [text for (key, text), n in uses.items() if key == flag.name and n > 1]
                shared.setdefault(flag.name, flag._replace(description=" ".join(common)))
                also.append(f"`--{flag.name}`")
        if own:
            yield listed(own, "--")
        if also:
            yield f"[Shared](#shared-flags): {', '.join(also)}."
    yield "## Shared flags"
    yield listed(shared.values(), "--")


def sentences(flag: Flag) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", flag.description.strip())


def settings() -> Iterator[str]:
    yield "## Settings"
    yield (
        "`--config` names a Python file whose `get_config()` returns one of these classes, or a "
        "file of `configs/` by its name alone. `--config.NAME=VALUE` overrides a setting."
    )
    seen = {"overridden", "begun"}  # which users do not set
    for name in ("TrainConfig", "StudyConfig", "PretrainConfig", "TextConfig"):
        new = [flag for flag in nested(getattr(mixmatch_jax, name)()) if flag.name not in seen]
        yield f"### `{name}`"
        if name != "TrainConfig":
            yield "These are the settings that `TrainConfig` lacks."
        yield listed(new)
        seen.update(flag.name for flag in new)
    methods = mixmatch_jax.Methods()
    yield "### `methods.NAME`"
    yield "\n".join(
        f"- `{name}`: "
        + ", ".join(f"`{key}={value}`" for key, value in dataclasses.asdict(methods[name]).items())
        for name in NAMES
    )


def nested(config: Any, prefix: str = "") -> Iterator[Flag]:
    for flag in flags_of(type(config)):
        value = getattr(config, flag.name)
        if dataclasses.is_dataclass(value) and flag.name not in ("methods", "ceiling"):
            yield from nested(value, f"{prefix}{flag.name}.")
        else:
            yield flag._replace(name=prefix + flag.name, default=value)


def listed(flags: Iterable[Flag], prefix: str = "") -> str:
    def line(flag: Flag) -> str:
        choices = [each for mark in flag.marks if isinstance(mark, OneOf) for each in mark.choices]
        default = f"={flag.default}" if isinstance(flag.default, str | int | float) else ""
        note = "required" if flag.required else ", ".join(choices)
        parts = ["-", f"`{prefix}{flag.name}{default}`", note and f"({note})", flag.description]
        return " ".join(filter(None, parts))

    return "\n".join(map(line, flags))


def python() -> Iterator[str]:
    yield "## Python"
    yield "Everything here is imported from `mixmatch_jax`, and so is each method's class."
    methods = mixmatch_jax.Methods()
    skipped = {"methods", *(type(methods[name]).__name__ for name in NAMES)}
    names = sorted(set(mixmatch_jax.__all__) - skipped, key=str.lower)
    lines = []
    for name in names:
        lines.append(f"- {described(name, value := getattr(mixmatch_jax, name))}")
        if name in ("Classifier", "Session"):
            members = [each for each in vars(value) if each in MEMBERS]
            lines += [f"  - {described(each, getattr(value, each))}" for each in members]
    yield "\n".join(lines)


def described(name: str, value: Any) -> str:
    """The name, with a function's parameters and the first paragraph of the docstring."""
    if inspect.isfunction(value):
        parameters = [
            each.replace(annotation=each.empty)
            for each in inspect.signature(value).parameters.values()
            if each.name != "self"
        ]
        name += re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", str(inspect.Signature(parameters)))
    summary = re.split(r"\n\s*\n", value.__doc__ or "")[0]
    return f"`{name}` {' '.join(summary.split())}".rstrip()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
