"""A process whose folder in a bucket is taken over must stop writing. A disk acts as the bucket."""

import errno
import fcntl
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from etils import epath

from mixmatch_jax.runtime import folders, lease, staging
from mixmatch_jax.training import metrics_log
from mixmatch_jax.weights.checkpoints import Checkpoints
from tests import processes

SUCCESSOR = "another process's lease"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """No lease is waited for or renewed, as if its holder were paused."""
    monkeypatch.setattr(folders, "is_remote", lambda path: True)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", threading.TIMEOUT_MAX)
    monkeypatch.setattr(metrics_log, "_SECONDS_BETWEEN_REWRITES", 0)
    monkeypatch.setattr(lease, "time", SimpleNamespace(sleep=lambda seconds: None))
    return epath.Path(tmp_path / "run")


def stops():
    return pytest.raises(lease.LeaseLost, match=r"Another process took over .*run while this one")


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("successor_has_finished", [False, True])
def test_a_holder_that_was_replaced_changes_nothing(folder, successor_has_finished):
    with folders.exclusive(folder), Checkpoints(folder / "checkpoints", keep=1) as checkpoints:
        folders.write_text(folder / "result.json", "before")
        (folder / "tensorboard").mkdir()  # a bucket needs no such step
        log = metrics_log.MetricsLog(folder, 0)
        (folder / folders.LOCK).write_text(SUCCESSOR)
        if successor_has_finished:
            (folder / folders.LOCK).unlink()
        before = files(folder)
        for change in (
            lambda: folders.write_text(folder / "result.json", "after"),
            lambda: folders.remove(folder / "result.json"),
            lambda: checkpoints.save(1, {"weight": np.ones(1, np.float32)}),
            lambda: log.write(1, {"loss": 1.0}),
        ):
            with stops():
                change()
        folders.write_text(folder.parent / "run.txt", "outside the folder")
    assert files(folder) == before


def test_it_neither_renews_nor_deletes_its_successors_lease(folder, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.001)
    lock, read, seen = folder / folders.LOCK, lease._read, []

    def noting(path):
        seen.append(read(path))
        if len(seen) == 10:
            lock.write_text(SUCCESSOR)
        return read(path)

    monkeypatch.setattr(lease, "_read", noting)
    with folders.exclusive(folder):
        processes.wait_until(lambda: len(seen) > 20)
    assert len(set(seen[2:10])) == 8  # it was renewed until then
    assert set(seen[10:]) == {lock.read_text()} == {SUCCESSOR}


@pytest.mark.parametrize("fails", [False, True])
def test_it_leaves_its_successors_unfinished_folder_alone(folder, fails):
    with stops(), staging.new_folder(folder) as draft:
        (draft / "store.json").write_text("ours")
        (folder / folders.LOCK).write_text(SUCCESSOR)
        before = files(folder)
        if fails:
            raise KeyboardInterrupt
    assert files(folder) == before


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_file_locks_gets_a_lease(tmp_path, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", threading.TIMEOUT_MAX)
    monkeypatch.setattr(lease, "time", clock := SimpleNamespace(sleep=lambda seconds: None))
    folder, lock = epath.Path(tmp_path), tmp_path / folders.LOCK
    lock.write_text("4242\na-dead-node\n")
    with folders.exclusive(folder):
        folders.write_text(folder / "result.json", "ours")
        lock.write_text(SUCCESSOR)
        with pytest.raises(lease.LeaseLost):
            folders.write_text(folder / "result.json", "too late")
    clock.sleep = lambda seconds: lock.write_text(lock.read_text() + ", renewed")
    with pytest.raises(folders.FolderBusy), folders.exclusive(folder):
        pass
