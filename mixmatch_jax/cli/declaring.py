"""Generates absl's flags from the fields of dataclasses.

A field's name, type and default are the flag's, and a field without a default is required. Its
entry under "Attributes:" in the docstring is the flag's help, to which a subclass's entry adds.
"""

import dataclasses
import functools
import re
import types
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, Self, Union, get_args, get_origin

from absl import flags

from mixmatch_jax.settings import AtLeast, OneOf

_ENTRY = re.compile(r"(?m)^( +)(\w+): (.*(?:\n\1 .*)*)")
_DEFINERS: dict[type, Callable[..., Any]] = {  # any other type, such as a path, is a string
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    tuple: flags.DEFINE_list,
    Sequence: flags.DEFINE_list,
    list: flags.DEFINE_multi_string,  # the flag can be repeated
}


class Flag(NamedTuple):
    """What a field declares. `marks` are those in its `Annotated` type, such as `OneOf`."""

    name: str
    kind: type
    marks: Sequence[Any]
    default: Any
    description: str

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING

    def define(self, values: flags.FlagValues) -> None:
        define = _DEFINERS.get(self.kind, flags.DEFINE_string)
        for mark in self.marks:
            if isinstance(mark, OneOf):
                define = functools.partial(flags.DEFINE_enum, enum_values=list(mark.choices))
            elif isinstance(mark, AtLeast):
                define = functools.partial(define, lower_bound=mark.least)
        default, text = None if self.required else self.default, self.description
        define(self.name, default, help=text, flag_values=values, required=self.required)


def flags_of(owner: type, *names: str) -> list[Flag]:
    """The flags for a dataclass's fields, or for those of them that are named."""
    return [
        Flag(field.name, *_unwrapped(field.type), field.default, _description(owner, field.name))
        for field in dataclasses.fields(owner)
        if not names or field.name in names
    ]


class Flags:
    """The base of a command, or of flags that commands share. Each subclass is a dataclass."""

    borrowed: Sequence[Flag] = ()
    """Further flags, which are the fields of a class that the command fills, such as `Options`."""
    values: flags.FlagValues

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, kw_only=True)

    @classmethod
    def declared(cls) -> list[Flag]:
        """The required flags, then the class's own, the inherited and the borrowed."""
        required = [flag for flag in flags_of(cls) if flag.required]
        others = [flag for flag in flags_of(cls) if not flag.required]
        others.sort(key=lambda flag: flag.name not in cls.__annotations__)
        borrowed = [
            flag._replace(description=f"{flag.description} {_description(cls, flag.name)}")
            for flag in cls.borrowed
        ]
        return required + others + borrowed

    @classmethod
    def define(cls, values: flags.FlagValues, argv: list[str]) -> list[str]:
        """Defines the flags, and returns the arguments that are left for absl to parse."""
        for flag in cls.declared():
            flag.define(values)
        return argv

    @classmethod
    def parsed(cls, values: flags.FlagValues) -> Self:
        command = cls(**{flag.name: values[flag.name].value for flag in flags_of(cls)})
        command.values = values
        return command

    @property
    def given(self) -> dict[str, Any]:
        """The values of the flags that are on the command line."""
        return {name: self.values[name].value for name in self.values if self.values[name].present}

    @property
    def settings(self) -> dict[str, Any]:
        """The values of the borrowed flags that are on the command line."""
        return {
            flag.name: self.given[flag.name] for flag in self.borrowed if flag.name in self.given
        }


def _unwrapped(annotation: Any) -> tuple[type, list[Any]]:
    """For `Annotated[list[str] | None, mark]`, `list` and the marks."""
    kind, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    if get_origin(kind) in (Union, types.UnionType):
        kind = get_args(kind)[0]
    return get_origin(kind) or kind, marks


def _description(owner: type, field: str) -> str:
    """What the class and its bases say of a field, as sentences."""
    sections = ((each.__doc__ or "").partition("Attributes:")[2] for each in owner.__mro__[::-1])
    texts = [text for each in sections for _, name, text in _ENTRY.findall(each) if name == field]
    return " ".join(" ".join(text[0].upper() + text[1:] for text in texts).split())
