"""Imports run one way, as docs/architecture.md draws them."""

import ast
import re

from tests.processes import ROOT

PACKAGE = ROOT / "mixmatch_jax"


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


def test_nothing_above_the_models_names_a_backbone():
    for part in ("methods", "ops", "pretraining", "study", "training"):
        for path in (PACKAGE / part).rglob("*.py"):
            assert not re.search(r"Lxmert|SingleStream|\"lxmert\"|single_stream", path.read_text())
