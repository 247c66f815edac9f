"""Rows of several pictures or frames."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixmatch_jax.errors import UserError
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.interface import logits_of
from mixmatch_jax.task import Task
from tests import tiny

ACROSS = dataclasses.replace(tiny.BACKBONES["single_stream"], across_images=True, max_positions=8)
MODELS = {name: tiny.BACKBONES[name] for name in ("lxmert", "single_stream")} | {"across": ACROSS}


def compiled(sizes, *, ordered=False):
    task = Task(("no", "yes"), num_images=3, ordered=ordered)
    blueprint = EncoderClassifier.blueprint(ModelConfig(sizes, 50, tiny.FEATURE_SIZE, task))
    weights = blueprint.initial_weights(0)
    return jax.jit(lambda inputs: logits_of(blueprint.bind(weights), inputs))


def with_pictures(inputs, slots):
    """None is a missing picture, whose features are another's."""
    features, boxes, mask = (each[:, [slot or 0 for slot in slots]] for each in inputs[2:])
    present = np.array([slot is not None for slot in slots])
    return inputs._replace(features=features, boxes=boxes, region_mask=mask & present[:, None])


@pytest.mark.parametrize("name", MODELS)
def test_a_missing_picture_has_no_effect_and_only_time_shows_the_order(name):
    logits, inputs = compiled(MODELS[name]), tiny.random_inputs(3)
    wanted = logits(inputs)
    for slots in ([0, 1, None], [None, 0, 1], [0, None, 1]):
        assert_allclose(logits(with_pictures(inputs, slots)), wanted, atol=1e-5)
    reversed_ = logits(with_pictures(inputs, [1, 0, None]))
    assert np.allclose(reversed_, wanted, atol=1e-5) == (name != "across")

    sentences = logits(with_pictures(inputs, [None] * 3))
    assert_allclose(logits(with_pictures(inputs, [None] * 2)), sentences, atol=1e-5)
    assert np.abs(sentences[0] - sentences[1]).max() > 1e-3


def test_pictures_with_roles_keep_their_places_in_one_stream():
    logits, inputs = compiled(ACROSS, ordered=True), tiny.random_inputs(3)
    left, right = (logits(with_pictures(inputs, s)) for s in ([0, None, None], [None, None, 0]))
    assert np.abs(left - right).max() > 1e-3


def test_more_frames_than_there_are_times_are_refused():
    with pytest.raises(UserError, match="9 pictures or frames"):
        compiled(ACROSS)(tiny.random_inputs(1, images=9))
