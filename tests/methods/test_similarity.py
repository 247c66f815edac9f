"""CoMatch and SimMatch by hand, and the training of a method's own weights."""

import dataclasses
from math import e, log

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax import (
    CoMatch,
    DataConfig,
    Method,
    Outcome,
    SimMatch,
    Trainable,
    load_model,
    train,
)
from mixmatch_jax.methods.similarity import Memory, Seen
from tests import tiny
from tests.methods.test_by_hand import BATCH, Transparent, entropy, true

AXES = jnp.eye(2)


def test_comatch_pairs_the_examples_whose_guesses_agree():
    points = AXES[jnp.array([0, 0, 1])]
    guesses, seen = jnp.array([[1, 0], [0.9, 0.1], [0.5, 0.5]]), Seen(None, None, [points, points])
    # The first two share their weight between themselves and each other. The third is alone.
    expected = (2 * log((2 * e + 1) / e) + log((2 + e) / e)) / 3
    assert CoMatch(temperature=1).similarity_loss(seen, guesses, None) == pytest.approx(expected)
    # With the second's other view turned away, its 0.9 of the first's 1.9 costs one more nat.
    seen = Seen(None, None, [points[:2], AXES])
    expected = log(1 + e) - (1 + 0.9) / 1.9 / 2
    assert CoMatch(temperature=1).similarity_loss(seen, guesses[:2], None) == pytest.approx(
        expected
    )


def test_simmatch_weighs_each_labelled_example_by_the_guess_for_its_class():
    memory = Memory(jnp.vstack([AXES, jnp.zeros(2)]), jnp.vstack([AXES, jnp.zeros(2)]))
    seen = Seen(None, Memory(AXES[:1], jnp.array([[0.2, 0.8]])), [AXES[1:]])
    second = 0.8 / (0.2 * e + 0.8)
    found = SimMatch(temperature=1).similarity_loss(seen, None, memory)
    assert found == pytest.approx(entropy(1, second))


@pytest.mark.parametrize(("kind", "remembers"), [(CoMatch, 4), (SimMatch, 2)])
def test_guesses_are_smoothed_by_the_memory_which_then_takes_the_batch(kind, remembers):
    settings = {"weak_noise": 0, "strong_noise": 0, "similarity_weight": 0, "momentum": 1}
    method = kind(threshold=0.9, memory=5, projected=2, **settings)
    state = method.init_with_width(np.full(2, 0.5), 2, 1, jax.random.key(0))
    state.rest["memory"] = state.rest["memory"].including(Memory(AXES[:1], AXES[1:]))
    outcome = method.loss(Transparent(), None, state, BATCH, 1.0, jax.random.key(0))
    # Only the second is confident: z = 3 without dropout, and 4 with it.
    assert outcome.metrics["unlabeled_loss"] == pytest.approx(
        entropy(4, 0.9 * true(3) + 0.1) / 2, 1e-4
    )
    classes = outcome.state.rest["memory"].classes
    assert classes.any(1).sum() == 1 + remembers and classes[-2:].tolist() == [[0, 1], [1, 0]]


@dataclasses.dataclass
class Descending(Method):
    def init_with_width(self, class_prior, num_unlabeled, width, key):
        return Trainable({"own": jnp.ones(width)}, {"steps": jnp.zeros(())})

    def loss(self, model, teacher, state, batch, progress, key):
        spoiled = Trainable({"own": 0 * state.weights["own"]}, {"steps": state.rest["steps"] + 1})
        metrics = {
            "own": state.weights["own"].mean(),
            "width": jnp.float32(len(state.weights["own"])),
        }
        return Outcome(state.weights["own"].sum(), spoiled, metrics)


@pytest.mark.parametrize("microbatches", [1, 2])
def test_the_optimizer_trains_a_methods_own_weights_which_stay_out_of_the_model(
    tmp_path, microbatches
):
    config = tiny.linear(method=Descending(), steps=3, log_every=1)
    config.optimizer.learning_rate = None
    config.optimizer.transformation, config.optimizer.microbatches = optax.sgd(0.25), microbatches
    train(config, tmp_path, tiny.clusters())
    rows, weights = tiny.metrics(tmp_path), load_model(tmp_path).weights
    assert_allclose([row["own"] for row in rows], [1, 0.75, 0.5])
    assert rows[0]["width"] == len(weights["head/kernel"]) and not any("own" in n for n in weights)


def test_a_stopped_run_resumes_bit_for_bit(tmp_path):
    config = tiny.linear(method="comatch", steps=8, log_every=1, checkpoint_every=2)
    config.data, config.model.cross_layers = DataConfig(labeled_count=12), 1
    train(config, tmp_path / "whole", tiny.clusters())
    with pytest.raises(ZeroDivisionError):
        train(
            config,
            tmp_path / "broken",
            tiny.clusters(),
            on_metrics=lambda row: 1 / (row["step"] - 5),
        )
    train(config, tmp_path / "broken", tiny.clusters())
    assert_array_equal(
        *([row["loss"] for row in tiny.metrics(tmp_path / n)] for n in ("whole", "broken"))
    )
