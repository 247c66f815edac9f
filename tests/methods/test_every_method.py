"""The suite that every registered method passes, on every backbone."""

import itertools
import json

import jax
import numpy as np
import pytest

from mixmatch_jax import methods
from mixmatch_jax.batch import Batch
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model
from tests import tiny

SEMI_SUPERVISED = [name for name in methods.NAMES if methods.Methods()[name].uses_unlabeled]
# Each kind of method on some backbone, and each backbone.
QUICK = list(
    zip(tiny.QUICK_METHODS, ("lxmert", "single_stream", "co_attention", "lxmert"), strict=True)
)


def on_every_backbone(names, quick=QUICK):
    """The slow tests run each method on one backbone, and the exhaustive ones on the others."""
    slow = list(zip(names, itertools.cycle(tiny.BACKBONES)))
    cases = []
    for case in itertools.product(names, tiny.BACKBONES):
        mark = pytest.mark.slow if case in slow else pytest.mark.exhaustive
        cases.append(pytest.param(*case, marks=[mark] * (case not in quick)))
    return pytest.mark.parametrize(("name", "backbone"), cases)


@on_every_backbone(SEMI_SUPERVISED)
def test_the_unlabeled_loss_alone_reaches_the_encoder(name, backbone):
    method = methods.Methods()[name]
    config = ModelConfig(
        tiny.BACKBONES[backbone], 50, tiny.FEATURE_SIZE, Task(TRUTH_VALUES, 2, True)
    )
    blueprint = EncoderClassifier.blueprint(config)
    start = blueprint.initial_weights(0)
    start["head/output/kernel"] *= 100  # confident enough to pass any threshold
    batch = Batch(
        tiny.random_inputs(4),
        np.array([0, 1, 0, 1]),
        tiny.random_inputs(8, seed=1),
        np.arange(8) // 4,
        rows=np.arange(8),
    )
    state = method.init_with_width(
        np.full(2, 0.5), 8, 2 * config.architecture.width, jax.random.key(0)
    )

    def unlabeled_loss(weights):
        model, teacher = blueprint.bind(weights), blueprint.bind(start)
        outcome = method.loss(model, teacher, state, batch, 1.0, jax.random.key(0))
        return outcome.metrics["unlabeled_loss"]

    gradients = jax.jit(jax.grad(unlabeled_loss))(start)
    for weight in ("word_embedder/words/table", "region_embedder/features/kernel", "pooler/kernel"):
        assert 0 < np.abs(gradients[f"encoder/{weight}"]).max() < np.inf, weight


@on_every_backbone(methods.NAMES, quick=[("mixmatch", "single_stream")])
def test_it_learns_and_never_sees_withheld_labels(store, tmp_path, name, backbone):
    def train_on(store, workdir):
        model = tiny.BACKBONES[backbone]
        config = tiny.config(store, method=name, model=model, steps=120, log_every=10)
        # At the other tests' rate, the loss of two cross layers spikes, even with labels alone.
        config.optimizer.learning_rate = 1.5e-3
        return train(config, tmp_path / workdir)

    result = train_on(store, "honest")
    assert result["dev"]["accuracy"] > 0.85
    labeled = json.loads((tmp_path / "honest/label_split.json").read_text())["labeled"]
    assert len(labeled) == result["labeled"] == result["unlabeled"] == 40

    def flip_withheld(splits):
        for row in splits["train"]:
            if row["identifier"] not in labeled:
                row["label"] = str(row["label"] == "False")

    train_on(tiny.make_store(tmp_path, flip_withheld), "flipped")
    honest, flipped = (load_model(tmp_path / run).weights for run in ("honest", "flipped"))
    jax.tree.map(np.testing.assert_array_equal, honest, flipped)
    if name in SEMI_SUPERVISED:  # only the diagnostics notice
        honest, flipped = (
            tiny.metrics(tmp_path / run)[-1]["guess_accuracy"] for run in ("honest", "flipped")
        )
        assert honest == pytest.approx(1 - flipped) and honest > 0.85
