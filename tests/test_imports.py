"""Imports run one way, as docs/architecture.md draws them."""

import ast
import re

import pytest

from mixmatch_jax.models import config
from tests.processes import ROOT

PACKAGE = ROOT / "mixmatch_jax"
PLAIN_VALUES = (ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Set)
TESTING_FUNCTIONS = ("startswith", "endswith", "isinstance", "match", "fullmatch", "search")


def imports():
    """Each part of the package, with each module that it imports, also inside functions."""
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((part, f"{node.module}.{alias.name}") for alias in node.names)


def test_each_part_imports_only_what_is_drawn_below_it():
    diagram = re.search(r"(?s)```text\n(.*?)```", (ROOT / "docs/architecture.md").read_text())[1]
    rows = [re.findall(r"\[(\w+)\]", line) for line in diagram.splitlines()]
    depth = {part: index for index, row in enumerate([["__main__"], *rows]) for part in row}
    edges = {(part, name.split(".")[1]) for part, name in imports() if "mixmatch_jax." in name}
    assert len(edges) > 50
    assert not [(a, b) for a, b in edges if a != b and depth[a] >= depth[b]]


def test_only_weights_knows_pytorch_and_only_cli_knows_flags():
    owners = {"torch": "weights", "transformers": "weights", "absl": "cli", "ml_collections": "cli"}
    found = {(name.split(".")[0], part) for part, name in imports()}
    assert {pair for pair in found if pair[0] in owners} == set(owners.items())


def mentions(node, names):
    """Whether the node holds a built-in backbone's name, or one of these variables."""
    return any(
        (isinstance(each, ast.Constant) and each.value in config.BUILT_IN_BACKBONES)
        or getattr(each, "id", None) in names
        or getattr(each, "attr", None) in names
        for each in ast.walk(node)
    )


def backbone_tests(source):
    """The lines that test for a built-in backbone. Looking one up in a table is no such test."""
    names = {"Lxmert", "SingleStream", "TwoTowers", "FusedTowers"} | {
        name
        for name, value in vars(config).items()
        for each in (value if isinstance(value, tuple) else [value])
        if each in config.BUILT_IN_BACKBONES
    }
    nodes = list(ast.walk(ast.parse(source)))
    for node in nodes:  # the file's own names for them
        if isinstance(node, ast.alias) and node.name in names:
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, PLAIN_VALUES):
            targets = getattr(node, "targets", None) or [node.target]
            if mentions(node.value, names):
                names.update(each.id for each in targets if isinstance(each, ast.Name))

    def is_test(node):
        if isinstance(node, ast.Call):
            return ast.unparse(node.func).split(".")[-1] in TESTING_FUNCTIONS
        return isinstance(node, ast.Compare | ast.pattern)

    return sorted({node.lineno for node in nodes if is_test(node) and mentions(node, names)})


def test_nothing_above_the_models_names_a_backbone():
    paths = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "models" not in path.parents]
    assert len(paths) > 100
    assert not [(path, line) for path in paths for line in backbone_tests(path.read_text("utf-8"))]


@pytest.mark.parametrize("name", config.BUILT_IN_BACKBONES)
@pytest.mark.parametrize(
    "planted",
    [
        "sizes.backbone == {text}",
        "{constant} != backbone",
        "backbone in ('mine', {text})",
        "backbone not in config.BUILT_IN_BACKBONES",
        "backbone.startswith(config.{constant})",
        "match backbone:\n case 'mine' | {text}: pass",
        "match backbone:\n case config.{constant}: pass",
        "OWN = [{text}]\nbackbone in OWN",
        "from config import {constant} as OWN\nbackbone is OWN",
    ],
)
def test_a_planted_test_for_a_backbone_is_found(planted, name):
    assert backbone_tests(planted.format(text=repr(name), constant=name.upper()))
