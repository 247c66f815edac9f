"""What a run leaves in its folder, and what it refuses."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mixmatch_jax.config import PretrainConfig, TrainConfig
from mixmatch_jax.data.batching.batches import TrainingBatches
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.evaluation import evaluate
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.saved_model import load_model, save_model
from tests import tiny


def run_config(store):
    return tiny.config(store, method="supervised", eval_every=2)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    train(run_config(store), workdir)
    return workdir


@pytest.mark.slow
def test_the_best_weights_on_dev_are_kept_and_evaluate_agrees(run, store, tmp_path):
    result = json.loads((run / "result.json").read_text())
    scores = {
        row["step"]: row["dev_accuracy"] for row in tiny.metrics(run) if "dev_accuracy" in row
    }
    assert result["best_step"] == max(scores, key=scores.get)
    assert evaluate(run, store, output=tmp_path / "new/dev.csv")["accuracy"] == max(scores.values())

    rows = [
        line.split(",")
        for line in (tmp_path / "new/dev.csv").read_bytes().decode().split("\n")[:-1]
    ]
    truth = [
        json.loads(line) for line in (store.parent / "source/dev.json").read_text().splitlines()
    ]
    assert [name for name, _ in rows] == [row["identifier"] for row in truth]
    right = [label == row["label"] for (_, label), row in zip(rows, truth, strict=True)]
    assert np.mean(right) == max(scores.values())
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("dev_accuracy")
    assert {event.step: event.value for event in events} == pytest.approx(scores)


def test_a_prediction_does_not_depend_on_its_batch(run, store):
    model, dataset = load_model(run), open_store(store)
    examples = dataset.split("train")
    together, alone = (predict_examples(model, dataset, some) for some in (examples, examples[7:8]))
    np.testing.assert_allclose(together[7:8], alone, atol=1e-6)


@pytest.mark.slow
def test_the_step_is_traced_once_per_bucket(tmp_path, monkeypatch):
    def lengthen_one(splits):
        splits["train"][0]["sentence"] *= 3

    lengths, step = [], Learner.step

    def traced(self, state, batch):
        lengths.append(batch.labeled.token_ids.shape[1])
        return step(self, state, batch)

    monkeypatch.setattr(Learner, "step", traced)
    config = tiny.config(tiny.make_store(tmp_path, lengthen_one), method="supervised", steps=30)
    config.data.labeled_fraction = 1.0
    train(config, tmp_path / "run")
    assert sorted(lengths) == [8, 14]


def test_a_folder_is_never_overwritten(run, store, tmp_path):
    before = (run / "config.json").read_text()
    with pytest.raises(UserError, match=r"seed \(0 there, 1 here\), steps \(20 there, 21 here\)"):
        train(dataclasses.replace(run_config(store), seed=1, steps=21), run)
    assert train(dataclasses.replace(run_config(store), log_every=7), run)["steps"] == 20
    assert (run / "config.json").read_text() == before
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="not a run's"):
        train(run_config(store), tmp_path)


def test_settings_that_do_not_matter_may_differ(run, store, tmp_path):
    older = shutil.copytree(run, tmp_path / "older")
    settings = json.loads((older / "config.json").read_text())
    del settings["replay_batch_size"]
    settings["methods"]["mixup"] = {"alpha": 9}
    settings["data"]["path"] += "/"
    (older / "config.json").write_text(json.dumps(settings))
    assert train(run_config(store), older)["steps"] == 20


def test_a_run_that_fails_at_once_leaves_its_folder_free(store, tmp_path, monkeypatch):
    typo = tiny.config(store, method="batch_self_training", init_from=str(tmp_path / "typo"))
    with pytest.raises(UserError, match="not a model"):
        train(typo, tmp_path / "run")
    monkeypatch.setattr(TrainingBatches, "__call__", lambda *_: np.empty(2**50))
    with pytest.raises(MemoryError):
        train(tiny.config(store), tmp_path / "run")
    with pytest.raises(UserError, match=r"steps is 10000\.0; use int"):
        train(tiny.config(store, steps=1e4), tmp_path / "run")
    with pytest.raises(UserError, match="not prepared data"):
        train(tiny.config(tmp_path / "typo"), tmp_path / "run")


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(store, tmp_path, monkeypatch):
    read = TrainingBatches.__call__

    def poisoned(self, step, *host):
        batch = read(self, step, *host)
        batch.labeled.features[:] *= np.nan if step == 9 else 1
        return batch

    monkeypatch.setattr(TrainingBatches, "__call__", poisoned)
    config = tiny.config(store, method="supervised", checkpoint_every=5, log_every=100)
    with pytest.raises(UserError, match=r"loss is nan at step 10\. The last good .* step 5"):
        train(config, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").glob("[0-9]*")] == ["5"]
    assert not (tmp_path / "result.json").exists()


@pytest.mark.slow
def test_a_run_says_that_it_cuts_sentences_and_predicts_one_class(run, store, tmp_path, messages):
    model = load_model(run)
    model.weights["head/output/bias"] = np.array([0, 50], np.float32)
    save_model(model, tmp_path / "biased")
    config = tiny.config(store, method="supervised", init_from=str(tmp_path / "biased"), steps=2)
    config.data.max_tokens = 6
    assert train(config, tmp_path / "run")["single_class"]
    assert "A limit of 6 tokens cuts 16 of 35 dev sentences (45.7%)." in messages
    assert any("single class, 'True'" in line for line in messages)
    assert load_model(tmp_path / "run").max_tokens == 6


@pytest.mark.slow
def test_pretraining_learns_and_fine_tuning_starts_from_it(store, tmp_path, messages):
    config = PretrainConfig(steps=60, batch_size=32, log_every=10, model=tiny.ARCHITECTURE)
    pretrain(config, tmp_path / "pretrained")
    rows = tiny.metrics(tmp_path / "pretrained")
    assert rows[-1]["loss"] < 0.8 * rows[0]["loss"]

    start = str(tmp_path / "pretrained")
    frozen = TrainConfig(init_from=start, steps=1, batch_size=4)
    frozen.optimizer.learning_rate = 0
    assert train(frozen, tmp_path / "run")["labeled"] == 800
    assert "Newly initialised: head." in messages
    before, after = (load_model(tmp_path / name).weights for name in ("pretrained", "run"))
    np.testing.assert_array_equal(before["encoder/pooler/kernel"], after["encoder/pooler/kernel"])
    with pytest.raises(UserError, match=r"reads 32 features per region from .* has 6 from"):
        train(tiny.config(store, init_from=start), tmp_path / "other")
