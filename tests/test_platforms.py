"""What can be checked of Windows on Linux, and that every import is declared."""

import ast
import importlib.metadata
import os
import signal
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mixmatch_jax.cli import main
from mixmatch_jax.cli.config_flag import load_config
from mixmatch_jax.config import TrainConfig
from tests import processes

PROJECT = tomllib.loads((processes.ROOT / "pyproject.toml").read_text())["project"]


def required_on(platform):
    requirements = map(Requirement, PROJECT["dependencies"])
    environment = {"sys_platform": platform}
    return {
        each.name for each in requirements if not each.marker or each.marker.evaluate(environment)
    }


def test_only_windows_goes_without_the_libraries_of_stores():
    assert required_on("linux") - required_on("win32") == {"array-record", "tensorflow-datasets"}


def test_the_package_imports_only_what_it_declares_and_no_mocks():
    modules = set()
    for path in (processes.ROOT / "mixmatch_jax").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    assert not modules & {"unittest", "fcntl", "pwd", "grp", "resource"}
    extras = [
        each
        for extra in ("torch", "video", "heic")
        for each in PROJECT["optional-dependencies"][extra]
    ]
    declared = {canonicalize_name(Requirement(e).name) for e in PROJECT["dependencies"] + extras}
    providers = importlib.metadata.packages_distributions()
    for module in modules - sys.stdlib_module_names - {"mixmatch_jax"}:
        assert declared & set(map(canonicalize_name, providers.get(module, [module]))), module


def test_the_table_commands_start_without_those_libraries_and_prepare_says_why_it_cannot():
    program = """
import sys
sys.modules.update(array_record=None, tensorflow_datasets=None)
from mixmatch_jax.cli.main import run
for command in ("fit", "label", "serve", "suggest", "predict", "evaluate", "embed"):
    assert run([command, "--help"]) == 0
assert run(["prepare", "--help"]) == 1
"""
    command, environment = [sys.executable, "-c", program], processes.environment()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Stores need array-record" in done.stderr, done.stderr


@pytest.mark.parametrize(("argument", "steps"), [("", 1), (":7", 7)])
def test_a_drives_colon_does_not_end_the_name_of_a_config(tmp_path, monkeypatch, argument, steps):
    monkeypatch.chdir(tmp_path)
    (tmp_path / r"C:\mine.py").write_text(
        "from mixmatch_jax.config import TrainConfig\n"
        "def get_config(steps='1'): return TrainConfig(steps=int(steps))"
    )
    assert load_config(rf"C:\mine.py{argument}", TrainConfig).steps == steps


def test_the_program_neither_restarts_itself_nor_needs_sigpipe_on_windows(monkeypatch, tmp_path):
    def closed_pipe(arguments):
        raise BrokenPipeError

    monkeypatch.setattr(main, "_dispatch", closed_pipe)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "execv", None)
    monkeypatch.delattr(signal, "SIGPIPE")
    monkeypatch.setenv("PYTHONUTF8", "0")
    with (tmp_path / "output").open("w") as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(SystemExit, match="141"):
            main.main()
