"""A model folder is read from one version, whatever another process does to it meanwhile."""

import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from etils import epath

import mixmatch_jax
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.runtime import folders, staging
from mixmatch_jax.task import Task
from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.saved_model import SavedModel, load_model, write_model

FILES = ("model.json", "weights", "fit.json", "labeled_rows.json")


def weights(number):
    return {"head/bias": np.full(2, number, np.float32)}


@pytest.fixture(scope="module")
def refit(tmp_path_factory):
    """Replaces a folder as `fit` does, by a model whose every file holds the given number."""
    versions = epath.Path(tmp_path_factory.mktemp("versions"))
    for number in (0, 1):
        (folder := versions / str(number)).mkdir()
        sizes = Architecture(backbone="two_towers", cross_layers=0)
        config = ModelConfig(sizes, 0, 3, Task((str(number), "other"), 1, True))
        write_model(SavedModel(config, weights(number), None), folder)
        folders.write_json(folder / "fit.json", {"summary": str(number)})
        folders.write_json(folder / "labeled_rows.json", {"rows": [str(number)]})

    def refit(folder, number):
        with staging.new_folder(folder, FILES) as draft:
            shutil.copytree(
                versions / str(number), draft, dirs_exist_ok=True, copy_function=shutil.copy
            )

    return refit


def numbers_in(model):
    records = model.records["fit.json"]["summary"], *model.records["labeled_rows.json"]["rows"]
    return {int(each) for each in (model.config.task.classes[0], *records)} | {
        int(model.weights["head/bias"][0])
    }


def once(monkeypatch, name, action, after=False):
    """Runs `action` just before or after the next call of a method of `Checkpoints`."""
    method = getattr(Checkpoints, name)

    def interrupted(*arguments, **settings):
        monkeypatch.setattr(Checkpoints, name, method)
        if not after:
            action()
        result = method(*arguments, **settings)
        if after:
            action()
        return result

    monkeypatch.setattr(Checkpoints, name, interrupted)


@pytest.mark.parametrize(("name", "after"), [("__init__", False), ("load", False), ("load", True)])
def test_a_refit_during_a_load_gives_one_whole_model(refit, tmp_path, monkeypatch, name, after):
    refit(tmp_path, 0)
    once(monkeypatch, name, lambda: refit(tmp_path, 1), after)
    classifier = mixmatch_jax.load(tmp_path)
    assert (classifier.classes[0], classifier.summary) == ("1", "1")
    once(monkeypatch, name, lambda: refit(tmp_path, 0), after)
    assert numbers_in(load_model(tmp_path)) == {0}


def test_a_load_waits_for_files_that_are_being_moved(refit, tmp_path, monkeypatch):
    refit(tmp_path, 0)
    moving, waited, move = threading.Event(), threading.Event(), staging._move

    def held_up(source, target):
        moving.set()
        waited.wait()
        move(source, target)

    monkeypatch.setattr(staging, "_move", held_up)
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda seconds: waited.set())
    monkeypatch.setattr(staging, "time", clock, raising=False)
    (writer := threading.Thread(target=refit, args=(tmp_path, 1))).start()
    moving.wait()
    try:
        assert numbers_in(load_model(tmp_path)) == {1}
    finally:
        waited.set()
        writer.join()


def test_a_run_that_finds_better_weights_during_a_load_gives_those(refit, tmp_path, monkeypatch):
    def improve():
        with Checkpoints(epath.Path(tmp_path / "weights"), keep=1) as best:
            best.save(10, weights(10))

    refit(tmp_path, 0)
    once(monkeypatch, "load", improve)
    assert load_model(tmp_path).weights["head/bias"][0] == 10


def test_real_damage_is_still_reported(refit, tmp_path):
    refit(tmp_path, 0)
    (tmp_path / "model.json").write_text("{")
    with pytest.raises(UserError, match="is damaged"):
        load_model(tmp_path)


@pytest.mark.parametrize("stage", ["_WRITING", "_MOVING"])
def test_an_interrupted_fit_is_not_blamed_on_convert(tmp_path, monkeypatch, stage):
    monkeypatch.setattr(staging, "_MOVE_SECONDS", 0, raising=False)
    (tmp_path / staging.UNFINISHED).write_text(getattr(staging, stage))
    with pytest.raises(UserError, match="the command that writes it is still running or was int"):
        mixmatch_jax.load(tmp_path)
    with pytest.raises(UserError, match="is not a model; name a folder that `fit`"):
        mixmatch_jax.load(tmp_path / "stopped before it wrote")
