"""The names that users are shown, and the guides' commands and Python.

The examples that are config files are in test_extending.py.
"""

import contextlib
import functools
import os
import pkgutil
import re
import shlex
import subprocess
import sys
import time

import httpx
import pandas as pd
import pytest

import mixmatch_jax
from tests import photos, processes


def blocks(language, page):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (processes.ROOT / page).read_text())


FIT_AND_LOAD, SESSION, ESTIMATOR = blocks("python", "docs/quickstart.md")
OWN_LOOP = blocks("python", "docs/extending.md")[-1]


@pytest.fixture
def table(siglip, text_tower, tmp_path, monkeypatch):
    """Red, green and blue pictures in turn. Tiny towers stand in for the default ones."""
    for name in ("fit", "Session", "FewLabelClassifier"):
        function = getattr(mixmatch_jax, name)
        tiny = functools.partial(function, extractor=siglip, text_towers=[text_tower])
        monkeypatch.setitem(vars(mixmatch_jax), name, tiny)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop/pictures").mkdir(parents=True)
    rows = pd.read_csv(photos.color_table(tmp_path / "shop/pictures"))
    rows.assign(image="pictures/" + rows.image).to_csv("shop/table.csv", index=False)
    return rows.assign(image="shop/pictures/" + rows.image)


def test_fit_and_load(table, capsys):
    exec(FIT_AND_LOAD, {})
    assert capsys.readouterr().out.endswith("('=blue', 'green', 'red')\n['red', 'green']\n")


def test_a_session(table):
    truth = dict(enumerate(list(photos.COLORS) * 20, 1))
    scope = {"input": lambda prompt: truth[int(re.search(r"\d+", prompt)[0])]}
    exec(SESSION, scope)
    assert "55 labelled rows" in scope["model"].summary
    assert mixmatch_jax.load("models/shop").predict(table) == list(truth.values())


def test_suggest_and_fit_on_frames(table, siglip, text_tower):
    products = pd.DataFrame({"sku": range(300, 360), "title": table.sentence, "image": table.image})
    columns = {"id_column": "sku", "sentence_column": "title"}
    ids = mixmatch_jax.suggest(products, 20, extractor=siglip, text_towers=[text_tower], **columns)
    labels = pd.DataFrame({"sku": ids, "label": [list(photos.COLORS)[int(id) % 3] for id in ids]})
    model = mixmatch_jax.fit([products, labels], **columns)
    assert model.predict(products) == list(photos.COLORS) * 20


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "pages",
    [["README.md"], ["docs/quickstart.md", "docs/label-and-serve.md", "docs/training.md"]],
    ids=["readme", "guides"],
)
def test_the_commands_run_as_written(pages, tmp_path):
    (tmp_path / "examples").symlink_to(processes.ROOT / "examples")
    environment = processes.environment()
    environment["PATH"] = f"{os.path.dirname(sys.executable)}:{environment['PATH']}"
    script = "".join(each for page in pages for each in blocks("sh", page)).replace("\\\n", "")
    for line in script.splitlines():
        command = shlex.split(line, comments=True)
        with subprocess.Popen(command, cwd=tmp_path, env=environment) as process:
            if command[1] in ("label", "serve"):
                wait_for_a_page(process)
                process.terminate()
        assert process.returncode == 0, line
    assert set(pd.read_csv(tmp_path / "predictions.csv").prediction) == {
        "boot",
        "lamp",
        "mug",
        "shirt",
    }


def wait_for_a_page(server):
    while server.poll() is None:
        with contextlib.suppress(httpx.TransportError):
            if httpx.get("http://127.0.0.1:8000", follow_redirects=True).is_success:
                return
        time.sleep(1)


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
    assert len(names) > 20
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
