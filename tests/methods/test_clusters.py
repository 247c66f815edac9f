"""Each method must gain from unlabelled rows, on generated clusters where they are of use.

Two classes differ along one of many directions, which a few labels cannot find by themselves.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mixmatch_jax import methods, ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.config import DataConfig
from mixmatch_jax.methods.similarity import Similarity
from mixmatch_jax.models.interface import logits_of
from mixmatch_jax.training.finetuning import train
from tests import tiny

DRAWS, ROWS, LABELED, WIDTH, STEPS = 3, 256, 8, 48, 200
LABELS = np.arange(ROWS) % 2
POINTS = np.random.default_rng(0).normal(size=(DRAWS, ROWS, WIDTH)).astype(np.float32)
POINTS += (2 * LABELS[:, None] - 1) * 2 / WIDTH**0.5


@dataclasses.dataclass
class Linear:
    kernel: jax.Array
    encoder: jax.Array | None = None

    def embed(self, inputs, key=None):
        return inputs

    def encode(self, embeddings, key=None):
        return embeddings if self.encoder is None else embeddings @ self.encoder

    def classify(self, features):
        return features @ self.kernel


def accuracy(method, encoder=None):
    """On the rows whose labels were withheld, as a mean over the draws."""

    def one_draw(points):
        rows = np.arange(ROWS - LABELED)
        groups = rows // 2
        batch = Batch(points[:LABELED], LABELS[:LABELED], points[LABELED:], groups, rows=rows)

        def step(carry, index):
            trained, average, state = carry

            def loss(trained):
                weights, own = trained
                models, key = (Linear(*weights), Linear(*average)), jax.random.key(index)
                with_own = state._replace(weights=own) if own else state
                outcome = method.loss(*models, with_own, batch, index / STEPS, key)
                return outcome.loss, outcome.state

            gradient, state = jax.grad(loss, has_aux=True)(trained)
            trained = optax.tree.add_scale(trained, -0.1, gradient)
            return (trained, optax.incremental_update(trained[0], average, 0.1), state), None

        start = jnp.zeros((WIDTH, 2)), encoder
        state = method.init_with_width(np.full(2, 0.5), len(rows), WIDTH, jax.random.key(0))
        carry = (start, getattr(state, "weights", {})), start, state
        ((weights, _), _, _), _ = jax.lax.scan(step, carry, jnp.arange(STEPS))
        return (logits_of(Linear(*weights), points).argmax(-1) == LABELS)[LABELED:].mean()

    return float(jax.jit(jax.vmap(one_draw))(POINTS).mean())


@functools.cache
def bar(shapes_features):
    return (
        accuracy(methods.Supervised(noise=0.1), jnp.eye(WIDTH) if shapes_features else None) + 0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in methods.NAMES if methods.Methods()[name].uses_unlabeled]
)
def test_the_unlabelled_term_beats_the_labels_alone(name, monkeypatch):
    def unmixed(key, size, **_):
        """Mixing would carry the guesses into MixMatch's labelled term."""
        return ops.Mixing(jnp.ones(size), jnp.arange(size))

    monkeypatch.setattr(ops, "draw_mixing", unmixed)
    method = methods.Methods()[name]
    if name == "mixmatch":  # the paper's weight is too small to show in so few steps
        method.unlabeled_weight *= 10
    # CoMatch and SimMatch gain by changing the features, so they and their baseline get an encoder.
    shapes_features = isinstance(method, Similarity)
    assert accuracy(method, jnp.eye(WIDTH) if shapes_features else None) > bar(shapes_features)


def test_the_second_round_of_self_training_beats_the_first(tmp_path):
    data = tiny.clusters(classes=2, rows={"train": ROWS, "dev": 2 * ROWS})
    images = data.images._replace(features=POINTS.reshape(-1, 1, WIDTH))
    data = dataclasses.replace(data, images=images, feature_size=WIDTH)

    def gain(seed):
        config = tiny.linear(method="batch_self_training", steps=100, batch_size=64, seed=seed)
        config.data, config.optimizer.learning_rate = DataConfig(labeled_count=LABELED), 0.003
        result = train(config, tmp_path / str(seed), data)
        return result["dev"]["accuracy"] - result["first_round"]["dev"]["accuracy"]

    assert np.mean([gain(seed) for seed in range(DRAWS)]) > 0.02
