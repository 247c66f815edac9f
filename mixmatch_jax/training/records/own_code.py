"""A digest of a user's own code, by which a run notices that its method or backbone was edited.

It covers a class or function as Python has loaded it, and the user's functions, classes and
constants that it reaches. Bytecode holds no comments and no file names, and needs no source file,
which a notebook lacks and an editor may have changed since. Libraries count only by their names.
"""

import bisect
import contextlib
import dataclasses
import dis
import importlib.util
import inspect
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from mixmatch_jax.digests import digest_of_bytes
from mixmatch_jax.methods import Method

_PACKAGE = __name__.partition(".")[0]
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_MUTATORS = ("append", "extend", "add", "update", "setdefault", "pop", "clear")
# The attributes in which partial functions, properties and JAX's transformations keep functions.
_WRAPPED = ("__wrapped__", "func", "args", "keywords", "fget", "fwd", "bwd", "jvp")


def code_digest(part: Any) -> str | None:
    """The digest of a method, or of a backbone's class or function. None for a built-in method."""
    parts = [part]
    if isinstance(part, Method):
        if _package_of(type(part).__module__) == _PACKAGE:
            return None
        # A run's config records the hyperparameters, but not the code of one that is an object.
        values = [getattr(part, each.name) for each in dataclasses.fields(part)]
        recorded = ("builtins", _PACKAGE)
        parts = [type(part)] + [
            each
            for each in values
            if callable(each) or _package_of(type(each).__module__) not in recorded
        ]
    module = getattr(parts[0], "__module__", "")
    return digest_of_bytes(repr(_Describer(module).value(parts)))


class _Describer:
    """Turns objects into nested lists of plain values, which are the same in every process.

    The package of `module` counts as the user's own even if it is installed like a library.
    """

    def __init__(self, module: str) -> None:
        self._package = _package_of(module)
        self._met: dict[int, tuple[int, Any]] = {}  # holds each object, so that no id is reused

    def value(self, value: Any) -> Any:
        if isinstance(value, str) and os.path.isabs(value):  # it may come from `__file__`
            return os.path.splitext(value)[1]
        if value is None or type(value) in (bool, int, float, complex, str, bytes, range, slice):
            return value
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            array = np.asarray(value)
            content = self.value(array.tolist()) if array.dtype == object else array.tobytes()
            return array.shape, content
        if isinstance(value, tuple):
            return [self.value(type(value)), *map(self.value, value)]
        if isinstance(value, set | frozenset):
            return sorted(repr(_Describer(self._package).value(each)) for each in value)
        if id(value) in self._met:
            return ["again", self._met[id(value)][0]]
        if self._is_library_name(value):
            return inspect.unwrap(value).__name__
        self._met[id(value)] = len(self._met), value
        if isinstance(value, list):
            return list(map(self.value, value))
        if isinstance(value, Mapping) and value is not os.environ:
            return list(map(self.value, value.items()))
        if self._is_own_code(value):
            return self._class(value) if isinstance(value, type) else self._function(value)
        if isinstance(value, MethodType):
            return self.value((value.__func__, value.__self__))
        if self._is_own(type(value).__module__):
            return self.value((type(value), object.__getstate__(value)))
        return self._from_library(value)

    def _is_own(self, module: str) -> bool:
        package = _package_of(module)
        if package == _PACKAGE or package in sys.stdlib_module_names:
            return False
        place = None  # as for a notebook, or a file that was run and not imported
        with contextlib.suppress(ValueError):
            place = importlib.util.find_spec(package)
        return package == self._package or not _INSTALLED.search(str(place))

    def _is_own_code(self, value: Any) -> bool:
        """Whether the user wrote this class or function. A wrapper's `__module__` would mislead."""
        if isinstance(value, FunctionType):
            return self._is_own(value.__globals__.get("__name__", ""))
        return isinstance(value, type) and self._is_own(value.__module__)

    def _is_library_name(self, value: Any) -> bool:
        """Whether it is a library's class or function, and holds nothing of the user's."""
        inner = inspect.unwrap(value) if callable(value) else None
        return isinstance(inner, FunctionType | type) and not (
            self._is_own_code(value) or self._is_own_code(inner) or "<locals>" in inner.__qualname__
        )

    def _from_library(self, value: Any) -> Any:
        """The name of an object that a library has made, and what the user has put into it."""
        if isinstance(value, type):
            return value.__name__
        if isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            held = list(_closure(value).values())  # such as the numbers of a schedule from Optax
        elif dataclasses.is_dataclass(value):  # without its defaults, to which an upgrade may add
            held = [
                (each.name, getattr(value, each.name))
                for each in dataclasses.fields(value)
                if getattr(value, each.name) is not each.default
            ]
        elif isinstance(value, SimpleNamespace):
            held = [vars(value)]
        else:
            names = [name for name in _WRAPPED if inspect.getattr_static(value, name, None)]
            held = [getattr(value, name) for name in names]
        return [getattr(value, "__name__", type(value).__name__), *map(self.value, held)]

    def _class(self, kind: type) -> Any:
        members = {name: each for name, each in vars(kind).items() if _is_written(name, each)}
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            members.pop(field.name, None)  # a method's defaults are settings, and not code
            if not issubclass(kind, Method) and field.name in inspect.get_annotations(kind):
                members[field.name] = field.default, field.default_factory
        return self.value((kind.__bases__, sorted(members.items())))

    def _function(self, function: FunctionType) -> Any:
        steps = list(_instructions(function.__code__))
        variables = {
            step.argval: function.__globals__[step.argval]
            for step in steps
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__
        } | _closure(function)
        ignored = {"__file__", "__name__", *_changed(variables, steps)}
        values = [each for name, each in variables.items() if name not in ignored]
        names = [step.argval for step in steps if step.opcode in dis.hasname]
        read = [self._through(each, names) for each in (*values, *self._imports(function, steps))]
        defaults = self.value((function.__defaults__, function.__kwdefaults__))
        return [self._code(function.__code__), defaults, read]

    def _through(self, value: Any, names: list[str], outer: tuple[ModuleType, ...] = ()) -> Any:
        """Describes a value. Of a user's module, only the members with these names count."""
        if not isinstance(value, ModuleType):
            return self.value(value)
        if value in outer:  # modules that import each other
            return None
        if not self._is_own(value.__name__):
            return value.__name__
        used = [name for name in dict.fromkeys(names) if name in vars(value) and name[:2] != "__"]
        return [self._through(vars(value)[name], names, (*outer, value)) for name in used]

    def _imports(self, function: FunctionType, steps: list[dis.Instruction]) -> Iterator[Any]:
        """The user's modules that a function imports only once it runs."""
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            with contextlib.suppress(ImportError):
                if step.opname == "IMPORT_NAME" and (level.argval or self._is_own(step.argval)):
                    scope = function.__globals__
                    yield __import__(step.argval, scope, None, names.argval, level.argval)

    def _code(self, code: CodeType) -> Any:
        steps = _steps(code)
        offsets = [step.offset for step in steps]

        def argument(step: dis.Instruction) -> Any:
            if step.opcode in dis.hasjrel:
                return bisect.bisect_left(offsets, step.argval)
            if isinstance(step.argval, CodeType):
                return self._code(step.argval)
            if step.opname == "KW_NAMES":  # Python 3.11 does not look these up
                return code.co_consts[step.arg or 0]
            return self.value(step.argval) if isinstance(step.argval, frozenset) else step.argval

        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return [parameters, *((step.opname, argument(step)) for step in steps)]


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            variables[name] = cell.cell_contents
    return variables


def _is_written(name: str, member: Any) -> bool:
    """Whether a class's member was written by its author, and not added by `dataclass` or Flax."""
    if "__" not in name:
        return name != "_abc_impl"
    code = getattr(inspect.unwrap(member), "__code__", None) if callable(member) else None
    return bool(code and name.endswith(code.co_name) and "__create_fn__" not in code.co_qualname)


def _steps(code: CodeType) -> list[dis.Instruction]:
    """Its instructions, without the two kinds that depend on line breaks and docstrings."""
    return [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the code, and of the functions and comprehensions inside it."""
    yield from _steps(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _changed(variables: dict[str, Any], steps: list[dis.Instruction]) -> Iterator[str]:
    """Those that hold state, such as a cache: `x += 1`, `x[key] = 1` or `x.append(1)` changes x."""

    def start(step: dis.Instruction) -> Any:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    assigned = {start(step) for step in steps if step.opname == "STORE_SUBSCR"}
    for step, following in itertools.pairwise(steps):
        reads = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        mutates = start(step) in assigned or following.argval in _MUTATORS
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF") or (
            reads and mutates and isinstance(variables.get(step.argval), list | dict | set)
        ):
            yield step.argval
