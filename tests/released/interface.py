"""The names, arguments and flags that a release shows, as found in whichever code is running."""

import contextlib
import inspect
import io
import pkgutil
import re

from mixmatch_jax.cli.main import run

_NAME = r"mixmatch_jax(?:\.\w+)+"
_NOT_CONSTRUCTED_BY_USERS = ("Classifier", "UserError")


def shown_names(code, *patterns):
    """The dotted names in a release's README, docs and configs, and in further files."""
    patterns = ("README.md", "docs/*.md", "configs/*.py", *patterns)
    text = "\n".join(path.read_text("utf-8") for each in patterns for path in code.glob(each))
    names = set(re.findall(_NAME, text))
    for module, imported in re.findall(rf"(?m)^from ({_NAME}) import (.+)", text):
        names.update(f"{module}.{name}" for name in imported.split(", "))
    for name, module in re.findall(rf"`([\w.]+)(?:\(\))?`,?\s+(?:from|in)\s+`({_NAME})`", text):
        names.add(f"{module}.{name}")
    for module, rest in re.findall(r"(?m)^\| `\w+` \| `(mixmatch_jax[\w.]*)\.\w+`(.*)", text):
        for name in re.findall(r"`(?!mixmatch_jax)([\w.]+)`", rest):  # beside it, or from the top
            names.add(f"{'mixmatch_jax' if '.' in name else module}.{name}")
    return names


def arguments(name):
    """The arguments of a function or of a class. Those of a dataclass are its fields."""
    item = pkgutil.resolve_name(name)
    if not callable(item) or name.endswith(_NOT_CONSTRUCTED_BY_USERS):
        return []
    return [
        {"name": each.name, "kind": each.kind.name, "required": each.default is each.empty}
        for each in inspect.signature(item).parameters.values()
    ]


def assert_takes(name, old_arguments):
    """Each call that the old arguments allowed still binds each value to the same name."""
    item = pkgutil.resolve_name(name)
    named = [each for each in old_arguments if not each["kind"].startswith("VAR_")]
    if not named:
        return
    signature = inspect.signature(item)
    positional = [each["name"] for each in named if each["kind"] != "KEYWORD_ONLY"]
    if inspect.isclass(item):  # a base class's new fields move the later ones, which go by name
        del positional[4:]
    assert list(signature.bind_partial(*positional).arguments) == positional, name
    for given in (named, [each for each in named if each["required"]]):
        try:
            signature.bind(**{each["name"]: None for each in given})
        except TypeError as error:
            raise AssertionError(f"{name}: {error}") from None


def commands():
    return re.findall(r"(?m)^  (\w+) ", _printed("--help"))


def flags(command):
    """What `--help` says of each flag, and of each setting under `--config`, but for the prose."""
    text = _printed(command, "--help")
    found = {
        name: {"choices": sorted(re.findall(r"\b[a-z]\w*", values)), "default": default}
        for name, values, default in re.findall(r"(?m)^  --(?:\[no])?(\w+)(\S*) *(.*)", text)
    }
    for name, default in re.findall(r"(?m)^      ([\w.]+)=(.*)", text):
        found[f"config.{name}"] = {"choices": [], "default": default}
    return found


def _printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert run(arguments) == 0
    return output.getvalue()
