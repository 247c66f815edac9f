"""What the docs name exists: pages, files, flags and settings."""

import importlib
import inspect
import re
import runpy
import shlex

import pytest
from absl import flags

import mixmatch_jax
from mixmatch_jax.cli.main import COMMANDS
from mixmatch_jax.settings import flat_settings
from tests.processes import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_exist(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    for path in re.findall(r"`(\w+/[\w/]+\.(?:py|sh))`", prose(page)):
        assert (ROOT / path).exists() or (ROOT / "mixmatch_jax" / path).exists(), path


def test_the_code_names_only_pages_that_exist():
    for folder in ("mixmatch_jax", "configs", "examples", "benchmarks"):
        for file in (ROOT / folder).rglob("*.py"):
            for page in re.findall(r"docs/[\w-]+\.md", file.read_text()):
                assert (ROOT / page).exists(), file


def command(name):
    return importlib.import_module(f"mixmatch_jax.cli.{name}").Command


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_each_command_parses(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text().replace("\\\n", "")
    for line in re.findall(r"(?m)(?:mixmatch-jax| --) ([a-z_0-9]+ --.*)$", text):
        if "entropy.py" not in line:  # the reader's own file
            argv, values = shlex.split(line, comments=True), flags.FlagValues()
            assert values(command(argv[0]).define(values, argv)) == argv[:1], line


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_flags_and_settings_in_the_text_exist(page):
    own = {flag.name for name in COMMANDS for flag in command(name).declared()}
    of_scripts = re.findall(r"--([\w-]+)", (ROOT / "launch/tpu.sh").read_text())
    known = {*own, *(f"no{name}" for name in own), *of_scripts, "config", "flagfile"}
    assert set(re.findall(r"`(?:\w+ )?--([\w-]+)", prose(page))) <= known
    attributes = re.findall(r"(?:def |self\.)(\w+)", inspect.getsource(mixmatch_jax.Classifier))
    settings = {*flat_settings(mixmatch_jax.TrainConfig()), *attributes}
    for name in re.findall(r"`((?:data|model|optimizer|views)\.(?!json)\w+)[`=]", prose(page)):
        assert {name, name.removeprefix("model.")} & settings, name


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run docs/write_reference.py"
