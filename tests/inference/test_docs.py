"""The names that users are shown, and the examples in docs/python.md.

The examples that are config files are in test_extending.py.
"""

import functools
import pkgutil
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import mixmatch_jax
from tests import photos, processes

PAGE = (processes.ROOT / "docs/python.md").read_text()
FIT_AND_LOAD, SUGGEST, ESTIMATOR, SESSION, OWN_LOOP = re.findall(
    r"(?s)```python\n(?!# \w+\.py\n)(.*?)```", PAGE
)


@pytest.fixture
def table(siglip, text_tower, tmp_path, monkeypatch):
    """Red, green and blue pictures in turn. Tiny towers stand in for the default ones."""
    for name in ("fit", "suggest", "Session", "FewLabelClassifier"):
        function = getattr(mixmatch_jax, name)
        tiny = functools.partial(function, extractor=siglip, text_towers=[text_tower])
        monkeypatch.setitem(vars(mixmatch_jax), name, tiny)
    monkeypatch.chdir(tmp_path)
    return photos.color_table(tmp_path)


def test_fit_and_load(table, capsys):
    shutil.copy("0.png", "belt.jpg")
    shutil.copy("1.png", "shirt.jpg")
    exec(FIT_AND_LOAD, {})
    assert capsys.readouterr().out.endswith("('=blue', 'green', 'red')\n['red', 'green']\n")


@pytest.mark.parametrize("example", [SUGGEST, SESSION], ids=["functions", "session"])
def test_suggest_and_fit(table, example):
    rows = pd.read_csv(table)
    products = {"sku": range(300, 360), "title": rows.sentence, "image": rows.image}
    pd.DataFrame(products).to_csv("products.csv", index=False)
    scope = {"input": lambda prompt: list(photos.COLORS)[int(re.search(r"\d+", prompt)[0]) % 3]}
    exec(example, scope)
    assert scope["model"].predict(rows.sentence, rows.image) == list(photos.COLORS) * 20


def test_the_estimator(table):
    exec(ESTIMATOR, scope := {})
    assert list(scope["scores"]) == [1] * 3
    assert list(scope["predictions"]) == list(photos.COLORS) * 20


def test_a_method_in_ones_own_loop():
    assert len(OWN_LOOP.splitlines()) < 30
    scope = {}
    exec(OWN_LOOP, scope)
    assert scope["accuracy"] > 0.9


def test_users_are_shown_only_top_level_names_that_exist():
    patterns = ("README.md", "docs/*.md", "configs/*.py", "examples/*.py")
    paths = [path for each in patterns for path in processes.ROOT.glob(each)]
    text = "\n".join(path.read_text() for path in paths if path.name != "architecture.md")
    names = set(re.findall(r"\bmixmatch_jax((?:\.\w+)+)", text))
    for module, imported in re.findall(r"from mixmatch_jax([\w.]*) import (\([^)]*|.*)", text):
        names.update(f"{module}.{name}" for name in re.findall(r"\w+", imported))
    assert len(names) > 40
    for name in names:
        first, *others = name[1:].split(".")
        assert first in (*mixmatch_jax.__all__, "configs"), name
        assert first != "methods" or set(others[:1]) <= set(mixmatch_jax.__all__), name
        pkgutil.resolve_name(f"mixmatch_jax{name}")


def test_every_exported_name_exists_and_none_is_hidden_by_a_subpackage():
    exported = {name: getattr(mixmatch_jax, name) for name in mixmatch_jax.__all__}
    modules = {each.name for each in pkgutil.iter_modules(mixmatch_jax.__path__)}
    assert modules & exported.keys() == {"methods"}
    methods = mixmatch_jax.Methods()
    assert {type(methods[name]) for name in mixmatch_jax.methods.NAMES} <= set(exported.values())


def test_importing_the_package_loads_neither_jax_nor_numpy():
    code = "import sys, mixmatch_jax; assert not {'jax', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], env=processes.environment(), check=True)
