"""Running a past release's code from git, so that today's code can open what it wrote.

The tests in this folder must outlive any rearrangement of the package. So under today's code they
use only the command line, the names and files that a release's docs show, and `tests/*.py`.
Inner modules are imported only inside the functions that run under a release's code.
"""

import contextlib
import io
import itertools
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock

import mixmatch_jax
from tests import processes

_PARTS = ("mixmatch_jax", "README.md", "docs", "configs", "examples")


def stored(release, tmp_path_factory):
    """The folder that `release.write_everything` has filled, with that release's files in `code/`.

    It is written once, even where several workers share the tests.
    """
    pytest.importorskip("torch")
    from tests.released import inputs  # not at the top, as it needs today's code

    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / release.VERSION
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            _check_out(release.COMMIT, folder / "code")
            inputs.WRITERS[release.VERSION](folder)
            _run(release, folder)
    assert Path(found(folder)["package"]).is_relative_to(folder / "code")
    return folder


def found(folder):
    """What the release itself computed."""
    return json.loads((folder / "found.json").read_text())


def holds(new, old):
    """Whether a result has all that the old one had. It may have gained fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old)


def examples(store):
    """Each split's rows, with their ids, sentences, pictures, labels and groups."""
    return json.loads((store / "examples.json").read_text())["splits"]


def logs(folder):
    """The metrics of all runs in the folder. They hold the time, so training again changes them."""
    paths = folder.rglob("metrics.jsonl")
    return {path.parent.relative_to(folder): path.read_text().splitlines() for path in paths}


def assert_resumed(folder, before, unbroken):
    """The logs go on from those in `before`, with the losses of the runs in `unbroken`."""
    after, wanted = logs(folder), logs(unbroken)
    assert before and before != after and after.keys() == wanted.keys()
    for run, lines in after.items():
        assert lines[: len(before.get(run, []))] == before.get(run, [])
        new, old = ([json.loads(line)["loss"] for line in each] for each in (lines, wanted[run]))
        assert new == pytest.approx(old, abs=1e-3)


@contextlib.contextmanager
def interrupted(log_class, steps):
    """Under a release's code: sends SIGTERM when the named class has logged so many steps."""
    kind, counter = pkgutil.resolve_name(log_class), itertools.count(1)
    write = kind.write

    def write_then_terminate(*arguments):
        write(*arguments)
        if next(counter) == steps:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(kind, "write", write_then_terminate), pytest.raises(KeyboardInterrupt):
        yield


def _check_out(commit, folder):
    command = ["git", "archive", commit, *_PARTS]
    archive = subprocess.run(command, cwd=processes.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history back to {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def _run(release, folder):
    """The working folder comes first on the path. With a cache apart, today's code must compute."""
    command = [sys.executable, "-m", __name__, release.__name__, folder]
    environment = processes.environment() | {"XDG_CACHE_HOME": str(folder / "cache")}
    ran = subprocess.run(
        command, cwd=folder / "code", env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]


def _main(release, folder):
    results = pkgutil.resolve_name(release).write_everything(folder)
    (folder / "found.json").write_text(json.dumps(results | {"package": mixmatch_jax.__file__}))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
