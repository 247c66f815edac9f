"""Each loss on a model whose logits are its inputs, against arithmetic done on paper."""

from math import exp, log

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mixmatch_jax import methods, ops
from mixmatch_jax.batch import Batch


class Transparent:
    """An example is one number, z, and its logits are (0, z). "Dropout" adds 1 to z."""

    def embed(self, inputs, key=None):
        return inputs if key is None else inputs + 1

    def encode(self, embeddings, key=None):
        return embeddings

    def classify(self, features):
        return jnp.stack([jnp.zeros_like(features), features], axis=-1)


def true(z):
    return 1 / (1 + exp(-z))


def entropy(z, share_true):
    return -share_true * log(true(z)) - (1 - share_true) * log(1 - true(z))


# With dropout the labelled are z = 2 (true) and -1 (false), and the unlabelled z = 0.5 and 4.
# Without it the unlabelled are -0.5 and 3, so they are guessed false and true.
BATCH = Batch(jnp.array([1.0, -2.0]), jnp.array([1, 0]), jnp.array([-0.5, 3.0]))
PLAIN = (entropy(2, 1) + entropy(-1, 0)) / 2


def outcome(method, progress=0.5):
    model = Transparent()
    return method.loss(model, model, method.init(2), BATCH, progress, jax.random.key(0))


@pytest.fixture
def fix_mixing(monkeypatch):
    def fix(weights, partners, **expected):
        def draw(key, size, **settings):
            assert (size, settings) == (len(weights), expected)
            return ops.Mixing(jnp.array(weights), jnp.array(partners))

        monkeypatch.setattr(ops, "draw_mixing", draw)

    return fix


@pytest.mark.parametrize("method", [methods.Supervised(), methods.BatchSelfTraining()])
def test_supervised(method):
    assert outcome(method).loss == pytest.approx(PLAIN)


def test_iterative_self_training():
    expected = (entropy(2, 1) + entropy(-1, 0) + entropy(0.5, 0) + entropy(4, 1)) / 4
    result = outcome(methods.IterativeSelfTraining())
    assert result.loss == pytest.approx(expected)
    np.testing.assert_array_equal(result.metrics["guess_share"], [0.5, 0.5])


@pytest.mark.parametrize("add_plain_loss", [False, True])
def test_mixup(fix_mixing, add_plain_loss):
    fix_mixing([0.25, 0.9], [1, 0], alpha=0.75, keep_larger=False)
    mixed = (entropy(0.25 * 2 - 0.75, 0.25) + entropy(-0.9 + 0.1 * 2, 0.1)) / 2
    loss = outcome(methods.Mixup(add_plain_loss=add_plain_loss)).loss
    assert loss == pytest.approx(mixed + PLAIN * add_plain_loss)


@pytest.mark.parametrize(
    ("method", "guesses", "weight"),
    [
        (methods.MixMatch(), (0, 1), 1),
        # Sharpening at T = 1/2 doubles z, and half of the ramp is behind.
        (methods.MixMatch(temperature=0.5, unlabeled_weight=10, ramp=1), (true(-1), true(6)), 5),
    ],
)
def test_mixmatch(fix_mixing, method, guesses, weight):
    # The union's order is labelled 0, unlabelled 0, labelled 1, unlabelled 1.
    fix_mixing([0.75, 0.6, 0.9, 0.5], [3, 0, 1, 2], alpha=0.75, keep_larger=True)
    first, second = guesses
    labeled = entropy(0.75 * 2 + 0.25 * 4, 0.75 + 0.25 * second)
    labeled += entropy(-0.9 + 0.1 * 0.5, 0.1 * first)
    unlabeled = (true(0.6 * 0.5 + 0.4 * 2) - (0.6 * first + 0.4)) ** 2
    unlabeled += (true(0.5 * 4 - 0.5) - 0.5 * second) ** 2
    assert outcome(method).loss == pytest.approx(labeled / 2 + weight * unlabeled / 2, rel=1e-5)
