import functools
import json
import multiprocessing
import os
import random
import shutil
import signal
import time

import numpy as np
import pytest
from etils import epath

from mixmatch_jax.data.batching.batches import TrainingBatches
from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime import folders, lease
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.saving import Interrupted
from mixmatch_jax.weights import checkpoints
from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.saved_model import load_model
from tests import processes, tiny
from tests.pod import stateful_config
from tests.pod.runs import assert_identical, last_state, losses
from tests.pod.stateful_config import get_config


@pytest.fixture(scope="module")
def unbroken(store, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    train(get_config(store), workdir)
    return workdir


def signalled(config, workdir, number, at_batch):
    """Trains until a real signal, sent to this process as that batch is read."""
    read, count = TrainingBatches.__call__, iter(range(10**6))

    def read_and_signal(self, *arguments):
        if next(count) == at_batch:
            os.kill(os.getpid(), number)
        return read(self, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted) as stopped:
        patch.setattr(TrainingBatches, "__call__", read_and_signal)
        train(config, workdir)
    assert stopped.value.exit_status == 128 + number


@pytest.fixture(scope="module")
def _stopped(store, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("stopped")
    signalled(get_config(store), workdir, signal.SIGINT, at_batch=28)
    return workdir


@pytest.fixture
def stopped(_stopped, tmp_path):
    return shutil.copytree(_stopped, tmp_path / "run")


@pytest.mark.slow
def test_ctrl_c_saves_and_the_run_resumes_exactly(store, stopped, unbroken):
    assert last_state(stopped)["step"] == processes.logged_steps(stopped) > 20
    train(get_config(store), stopped)
    assert_identical(stopped, unbroken)


@pytest.mark.slow
def test_self_training_resumes_in_its_second_round(store, tmp_path):
    config = tiny.config(store, method="batch_self_training")
    train(config, tmp_path / "unbroken")
    signalled(config, tmp_path / "run", signal.SIGTERM, at_batch=32)
    first_round = (tmp_path / "run/first_round/result.json").stat().st_mtime_ns
    train(config, tmp_path / "run")
    assert (tmp_path / "run/first_round/result.json").stat().st_mtime_ns == first_round
    assert_identical(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("kills", "steps"),
    [
        pytest.param(3, 60, marks=pytest.mark.slow),
        pytest.param(20, 400, marks=pytest.mark.exhaustive),
    ],
)
def test_sigkill_at_random_moments(store, tmp_path, unbroken, kills, steps):
    config, workdir, rng = get_config(store), tmp_path / "run", random.Random(0)
    if steps != config.steps:
        config.steps = steps
        train(config, unbroken := tmp_path / "unbroken")
    context = multiprocessing.get_context("forkserver")  # which spares each start its imports
    context.set_forkserver_preload(["mixmatch_jax.training.finetuning", "mixmatch_jax.data.store"])

    def saving():
        return any(workdir.glob("checkpoints/*tmp*"))

    def reached(step, since):
        path = workdir / "metrics.jsonl"
        lines = path.read_text().split("\n")[step:-1] if path.exists() else []
        return lines and json.loads(lines[-1])["time"] > since

    during_a_save = 0
    for index, moment in enumerate(sorted(rng.sample(range(1, steps - 25), kills))):
        process = context.Process(target=train, args=(config, workdir))
        process.start()
        processes.wait_until(functools.partial(reached, moment, since=time.time()))
        if index % 2:
            processes.wait_until(saving)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        during_a_save += saving()
    print(f"{during_a_save} of {kills} kills came during a save")
    assert during_a_save
    train(config, workdir)
    assert_identical(workdir, unbroken)


@pytest.mark.parametrize(
    "victim",
    [pytest.param(1, marks=pytest.mark.slow), pytest.param(0, marks=pytest.mark.exhaustive)],
)
def test_when_a_host_dies_the_other_exits_and_one_resumes(store, tmp_path, unbroken, victim):
    workdir = tmp_path / "run"
    flags = [
        f"--config={stateful_config.__file__}:{store}",
        f"--workdir={workdir}",
        "--config.shard_state",
    ]
    with processes.started(
        "mixmatch_jax", ["train", *flags], logs=tmp_path, hosts=2, devices=2
    ) as hosts:
        processes.wait_until((workdir / "checkpoints/10").exists)
        hosts[victim].kill()
        killed = time.monotonic()
        assert hosts[1 - victim].wait(120) != 0
        print(f"The other host exited after {time.monotonic() - killed:.0f} s")
    assert not (workdir / "result.json").exists()
    train(get_config(store), workdir)
    np.testing.assert_allclose(losses(workdir), losses(unbroken), atol=1e-4)


@pytest.mark.parametrize(
    "damage",
    ["flip", *(pytest.param(each, marks=pytest.mark.slow) for each in ("truncate", "delete"))],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    store, stopped, unbroken, messages, damage
):
    newest = max((stopped / "checkpoints").glob("[0-9]*"), key=lambda path: int(path.name))
    data = max((path for path in newest.rglob("d/*")), key=lambda path: path.stat().st_size)
    content = bytearray(data.read_bytes())
    content[len(content) // 2] ^= 1
    data.write_bytes(content[:100] if damage == "truncate" else content)
    if damage == "delete":
        shutil.rmtree(newest)
        newest.mkdir()
    train(get_config(store), stopped)
    assert any("is damaged" in line and "checkpoint of step 20" in line for line in messages)
    assert_identical(stopped, unbroken)


def test_damaged_best_weights_and_metrics_do_not_block_the_run(store, stopped, unbroken, messages):
    for data in stopped.glob("weights/**/d/*"):
        data.write_bytes(b"")
    with (stopped / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 9\n\0\0')
    train(get_config(store), stopped)
    assert any("chosen from the remaining steps" in line for line in messages)
    assert load_model(stopped).weights and losses(stopped) == losses(unbroken)


def test_a_checkpoint_that_is_out_of_reach_is_not_taken_for_damaged(store, stopped, monkeypatch):
    def unavailable(*_):
        raise ValueError("UNAVAILABLE: the server answered 503")

    before = sorted(stopped.rglob("*"))
    monkeypatch.setattr(checkpoints.ocp.training.Checkpointer, "load", unavailable)
    with pytest.raises(UserError, match="cannot be read"):
        train(get_config(store), stopped)
    assert sorted(stopped.rglob("*")) == before


@pytest.mark.slow
def test_a_signal_during_the_last_save_is_not_lost(store, stopped, unbroken):
    save = Checkpoints.save

    def save_and_signal(self, step, *arguments):
        if step == 60:
            os.kill(os.getpid(), signal.SIGTERM)
        save(self, step, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted, match="step 60"):
        patch.setattr(Checkpoints, "save", save_and_signal)
        train(get_config(store), stopped)
    train(get_config(store), stopped)
    assert_identical(stopped, unbroken)


def test_with_no_whole_checkpoint_nothing_is_deleted(store, stopped):
    for data in stopped.glob("checkpoints/**/d/*"):
        data.write_bytes(b"")
    before = sorted(stopped.rglob("*"))
    with pytest.raises(UserError, match="No earlier checkpoint loads"):
        train(get_config(store), stopped)
    assert sorted(stopped.rglob("*")) == before


@pytest.mark.slow
def test_a_failed_write_keeps_the_last_good_checkpoint(store, stopped, unbroken):
    """A limit on file size stands in for a full disk: writes fail part of the way through."""
    import resource

    limits, kept = resource.getrlimit(resource.RLIMIT_FSIZE), last_state(stopped)["step"]
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"could not be written.*File too large"):
            train(get_config(store), stopped)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert last_state(stopped)["step"] == kept
    train(get_config(store), stopped)
    assert_identical(stopped, unbroken)


def test_a_second_live_run_is_refused(store, stopped):
    with folders.exclusive(epath.Path(stopped)), pytest.raises(UserError, match="Another process"):
        train(get_config(store), stopped)


@pytest.mark.slow
def test_a_bucket_needs_no_append_rename_or_file_lock(store, stopped, unbroken, monkeypatch):
    """Our own writes. Orbax and ArrayRecord have their own ways with gs:// paths."""
    kind = type(epath.Path(stopped))

    real_open = kind.open

    def open_without_append(path, mode="r", **options):
        assert "a" not in mode
        return real_open(path, mode, **options)

    def orbax_only(method):
        def checked(path, target):
            assert path.parent.name in ("checkpoints", "weights") or "orbax" in str(path)
            return method(path, target)

        return checked

    assert str(folders.as_path("gs://bucket/run") / "x") == "gs://bucket/run/x"
    monkeypatch.setattr(folders, "is_remote", lambda path: True)
    monkeypatch.setattr(folders, "FileLock", None)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(kind, "open", open_without_append)
    for name in ("rename", "replace"):
        monkeypatch.setattr(kind, name, orbax_only(getattr(kind, name)))
    (stopped / ".lock").write_text("left by a preempted run")
    with folders.exclusive(epath.Path(stopped)), pytest.raises(UserError, match="Another process"):
        train(get_config(store), stopped)
    train(get_config(store), stopped)
    assert_identical(stopped, unbroken)
