"""What masked pre-training asks of a masked region."""

import dataclasses
from math import log

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax.config import PretrainConfig
from mixmatch_jax.data.dataset import NO_CLASS
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.pretraining.masked import (
    MaskedModel,
    MaskedPairs,
    Pairs,
    cluster_regions,
    nearest_words,
)
from mixmatch_jax.pretraining.plans import plan_for
from tests import tiny

PROBABILITIES = np.array([1 / 2, 1 / 3, 1 / 6])


@pytest.mark.parametrize("across_images", [False, True])
def test_the_losses_on_classes_and_visual_words_by_hand(across_images):
    """Both heads always answer `PROBABILITIES`, so a loss is the mean of −log P(target)."""
    sizes = dataclasses.replace(tiny.BACKBONES["single_stream"], across_images=across_images)
    blueprint = Blueprint(MaskedModel(ModelConfig(sizes, 50, 3), Compute(dropout=0), 3, 3))
    weights = blueprint.initial_weights(0)
    for head in ("object_head", "visual_word_head"):
        weights[f"{head}/output/kernel"] *= 0
        weights[f"{head}/output/bias"] = np.log(PROBABILITIES)
    inputs, objective = tiny.random_inputs(16, features=3), MaskedPairs(49, 50, np.eye(3))
    inputs.region_mask[:8, 1] = False
    classes = np.random.default_rng(0).integers(NO_CLASS, 3, inputs.region_mask.shape)

    @jax.jit
    def run(inputs, key):
        model = blueprint.bind(weights)
        masked = objective.corrupt(inputs, jax.random.split(key, 3)[0]).masked_regions
        return objective.loss(model, model, {}, Pairs(inputs, classes), 0, key), masked

    (loss, _, metrics, *_), masked = jax.device_get(run(inputs, jax.random.key(0)))
    assert set(classes[masked]) == {NO_CLASS, 0, 1, 2}
    named = classes[masked & (classes != NO_CLASS)]
    assert_allclose(
        metrics["object_loss"], np.mean([-log(PROBABILITIES[k]) for k in named]), rtol=1e-5
    )
    words = inputs.features[masked].argmax(-1)  # the centres lie on the axes
    assert_allclose(
        metrics["region_loss"], np.mean([-log(PROBABILITIES[k]) for k in words]), rtol=1e-5
    )
    assert_allclose(loss, sum(v for k, v in metrics.items() if k.endswith("_loss")), rtol=1e-5)

    if not across_images:  # the words beside a missing picture count for nothing
        inputs.features[:8, 1] = inputs.boxes[:8, 1] = 7
        assert_allclose(run(inputs, jax.random.key(0))[0].loss, loss, rtol=1e-6)


def test_visual_words_are_the_clusters_of_the_train_split():
    dataset = tiny.clusters(classes=2)
    dataset.images.features[60:] = 1000
    centers, train = cluster_regions(dataset, 2, seed=0), dataset.images.features[:60, 0]
    centers = centers[np.argsort(centers[:, 1])]
    assert_allclose(centers, [train[0::2].mean(0), train[1::2].mean(0)], atol=1e-5)
    assert_array_equal(
        nearest_words(np.array([[1.9, 0], [2.1, 0]]), np.array([[1, 0], [3, 0]])), [0, 1]
    )
    with pytest.raises(UserError, match="only 60 different"):
        cluster_regions(dataset, 61, seed=0)


def test_the_plan_gives_each_region_its_own_class():
    dataset = tiny.clusters(sentence=lambda index: "a thing")
    classes = dataset.images.features.argmax(-1)
    dataset = dataclasses.replace(
        dataset, images=dataset.images._replace(classes=classes), object_classes=("a", "b", "c")
    )
    config = PretrainConfig(objective="masked", model=tiny.ARCHITECTURE, visual_words=5)
    plan = plan_for(config, dataset)
    batch, shapes = (
        plan.batches(3, 1, 2),
        Blueprint(plan.module(plan.model.config, Compute())).shapes,
    )
    assert_array_equal(batch.classes, batch.inputs.features.argmax(-1))
    assert shapes["object_head/output/bias"] == (3,)
    assert shapes["visual_word_head/output/bias"] == (len(plan.objective.centers),) == (5,)
