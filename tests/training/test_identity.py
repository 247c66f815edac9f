"""A run resumes only with its original data and starting model, and deletes only its own files."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from mixmatch_jax.config import DataConfig, PretrainConfig
from mixmatch_jax.data.batching.batches import TrainingBatches
from mixmatch_jax.data.batching.label_split import split_labels
from mixmatch_jax.errors import UserError
from mixmatch_jax.latent.finetuning import TextConfig, finetune_gpt2
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model, save_model
from tests import tiny

DATA = tiny.clusters()
CONFIG = tiny.linear(checkpoint_every=5, eval_every=5)


def relabeled(split):
    return tiny.edited(DATA, split, lambda example: {"label": (example.label + 1) % 3})


OTHER_EXTRACTOR = dataclasses.replace(DATA, extractor=Extractor("edges"))
OTHER_FEATURES = DATA.images._replace(features=-DATA.images.features)


@pytest.fixture(scope="module", params=["finished", "interrupted"])
def _run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    (train if request.param == "finished" else tiny.interrupted)(CONFIG, folder, DATA)
    return folder


@pytest.fixture
def run(_run, tmp_path):
    return shutil.copytree(_run, tmp_path / "run[1]")  # a name that is also a glob pattern


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in found}


@pytest.mark.parametrize(
    ("data", "change"),
    [
        (relabeled("train"), "the labels of train changed"),
        (relabeled("dev"), "the labels of dev changed"),
        (OTHER_EXTRACTOR, "extractor changed from 'corners' to 'edges'"),
        (dataclasses.replace(DATA, images=OTHER_FEATURES), "features of train changed"),
    ],
)
def test_other_data_is_refused_by_name(run, data, change):
    before = files(run)
    with pytest.raises(UserError, match=change):
        train(CONFIG, run, data)
    assert files(run) == before


def as_version_1(folder):
    settings = json.loads((folder / "config.json").read_text()) | {"format_version": 1}
    del settings["data"]["every_class"]
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "data.json").unlink()


def test_a_run_of_version_1_is_checked_against_what_it_recorded(run):
    as_version_1(run)
    changes = {
        "labels of train": relabeled("train"),
        r"scored 100\.0% on dev, and now scores 0\.0%": relabeled("dev"),
        "extractor changed": OTHER_EXTRACTOR,
    }
    for change, data in changes.items():
        with pytest.raises(UserError, match=change):
            train(CONFIG, run, data)
    assert train(CONFIG, run, DATA)["steps"] == 20
    with pytest.raises(UserError, match="the labels of test changed"):
        train(CONFIG, run, relabeled("test"))


def test_a_run_of_version_1_resumes_with_the_labels_that_it_had(tmp_path):
    config = dataclasses.replace(CONFIG, data=DataConfig(labeled_count=2, every_class=False))
    config.seed = next(
        seed
        for seed in range(20)
        if len(
            {
                each.label
                for each in split_labels(
                    DATA.split("train"), seed=seed, count=2, every_class=False
                ).labeled
            }
        )
        == 1
    )
    tiny.interrupted(config, tmp_path, DATA)
    as_version_1(tmp_path)
    config.data.every_class = True
    assert "lack the classes" in train(config, tmp_path, DATA)["warnings"][0]


@pytest.mark.parametrize("finish", [train, tiny.interrupted])
def test_a_changed_start_is_refused(tmp_path, finish):
    train(CONFIG, tmp_path / "start", DATA)
    config = dataclasses.replace(CONFIG, init_from=str(tmp_path / "start"))
    finish(config, tmp_path / "run", DATA)
    model = load_model(tmp_path / "start")
    model.weights["head/bias"] = np.ones(3, np.float32)
    shutil.rmtree(tmp_path / "start")
    save_model(model, tmp_path / "start")
    with pytest.raises(UserError, match="the model in init_from has changed"):
        train(config, tmp_path / "run", DATA)


@pytest.mark.slow
def test_finished_pretraining_refuses_other_pairs(tmp_path):
    def swap(splits):
        splits["dev"][0]["sentence"] = tiny.SENTENCES[1]

    data = DataConfig(str(tiny.make_store(tmp_path)))
    config = PretrainConfig(objective="masked", steps=1, model=tiny.ARCHITECTURE, data=data)
    assert pretrain(config, tmp_path / "run") == pretrain(config, tmp_path / "run")
    shutil.rmtree(data.path)
    tiny.make_store(tmp_path, swap)
    with pytest.raises(UserError, match=r"the rows .* of dev changed"):
        pretrain(config, tmp_path / "run")


def test_a_finished_gpt2_run_refuses_other_text(small_gpt2, tmp_path):
    (tmp_path / "text.txt").write_text("1 dogs sit.\n2 dogs sit.")
    config = TextConfig(text=str(tmp_path / "text.txt"), init_from=str(small_gpt2[1]), steps=1)
    assert finetune_gpt2(config, tmp_path / "run") == finetune_gpt2(config, tmp_path / "run")
    (tmp_path / "text.txt").write_text("1 dogs sit.\n3 dogs sit.")
    with pytest.raises(UserError, match=r"the text has changed in .*text\.txt"):
        finetune_gpt2(config, tmp_path / "run")


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"mine": 1}')


@pytest.mark.parametrize(
    "name",
    [
        "weights/photo.jpg",
        "first_round/notes.txt",
        "tokenizer.json",
        "result.json",
        "weights/2024/a",
    ],
)
def test_a_users_file_in_a_killed_runs_folder_survives_a_failure(_run, tmp_path, name):
    shutil.copy(_run / "config.json", tmp_path)
    put(tmp_path / name)
    with pytest.raises(UserError):
        train(CONFIG, tmp_path, dataclasses.replace(DATA, splits={}))
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_users_folder_is_not_deleted_as_a_damaged_checkpoint(tmp_path):
    tiny.interrupted(CONFIG, tmp_path, DATA)
    put(tmp_path / "checkpoints/2024/photo.jpg")
    with pytest.raises(UserError, match=r"2024/photo\.jpg, which it did not write"):
        train(CONFIG, tmp_path, DATA)


def test_a_file_that_arrives_during_a_failing_start_survives(tmp_path, monkeypatch):
    def fail(*_):
        put(tmp_path / "weights/photo.jpg")
        raise MemoryError

    monkeypatch.setattr(TrainingBatches, "__call__", fail)
    with pytest.raises(MemoryError):
        train(CONFIG, tmp_path, DATA)
    assert {path.name for path in files(tmp_path)} == {"config.json", "photo.jpg"}
