import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixmatch_jax.batch import Batch
from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.methods import Supervised
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.training.step import Learner
from tests import tiny

CONFIG = ModelConfig(tiny.ARCHITECTURE, 50, tiny.FEATURE_SIZE, Task(TRUTH_VALUES, 2, True))
BATCH = Batch(tiny.random_inputs(8), np.arange(8) % 2)


def states(steps, dropout=0.0, rematerialize=False, **optimizer):
    blueprint = EncoderClassifier.blueprint(
        CONFIG, Compute(dropout=dropout, rematerialize=rematerialize)
    )
    settings = OptimizerConfig(1e-2, warmup=0, **optimizer)
    learner, sharding = Learner(blueprint, Supervised(), settings, 10, 16, 2), Sharding()
    state, step = (
        learner.initial_state(sharding, blueprint.initial_weights(0)),
        learner.compile_step(sharding),
    )
    history = []
    for _ in range(steps):
        donated = state
        state, metrics = step(state, BATCH)
        assert all(array.is_deleted() for array in donated.weights.values())
        history.append(jax.tree.map(np.array, (state, metrics)))
    return history


def assert_same_metrics(one, other):
    for (_, first), (_, second) in zip(one, other, strict=True):
        jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4), first, second)


@pytest.mark.slow
def test_microbatches_give_the_whole_batch_its_gradient():
    assert_same_metrics(states(3, microbatches=4), states(3))


@pytest.mark.slow
def test_rematerialisation_repeats_the_dropout_masks():
    assert_same_metrics(states(3, dropout=0.1, rematerialize=True), states(3, dropout=0.1))


def test_a_short_run_averages_only_its_own_steps():
    (first, _), (second, _) = states(2, average_decay=0.999)
    for name, average in second.average.items():
        assert_allclose(first.average[name], first.weights[name], atol=1e-6)
        assert_allclose(
            average, (0.999 * first.weights[name] + second.weights[name]) / 1.999, atol=1e-6
        )


def test_layer_wise_rates():
    start = EncoderClassifier.blueprint(CONFIG).initial_weights(0)
    [(plain, _)], [(decayed, _)] = states(1), states(1, layer_decay=0.5)
    factors = {
        "head/output/kernel": 1,
        "encoder/pooler/kernel": 1,
        "encoder/cross/0/cross_attention/value/kernel": 0.5,
        "encoder/word_embedder/words/table": 0.25,
    }
    for name, factor in factors.items():
        assert_allclose(
            decayed.weights[name] - start[name],
            factor * (plain.weights[name] - start[name]),
            atol=1e-6,
        )
