"""Masks, missing inputs and the order of pictures, in two towers with and without fusion."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax.batch import TowerInputs
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import BlockSpec, Compute, LayerSizes, ModelConfig, same_features
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.models.towers.picture import PictureConfig
from mixmatch_jax.models.towers.text import TextConfig
from mixmatch_jax.models.tuned_towers import TunedTowers
from mixmatch_jax.models.two_towers import normalized, picture_blocks
from mixmatch_jax.task import Task
from tests import tiny

WIDTH = tiny.FEATURE_SIZE
GRID = Extractor("tower", grid=2, fingerprint=1, whole_picture=True)


def two_towers(**sizes):
    architecture = dataclasses.replace(tiny.ARCHITECTURE, backbone="two_towers", **sizes)
    task = Task(("no", "yes"), num_images=2, ordered=True)
    return ModelConfig(
        architecture,
        0,
        WIDTH,
        task,
        GRID,
        (BlockSpec("text", "text", WIDTH, GRID),),
        word_width=WIDTH,
    )


@pytest.mark.parametrize(
    ("ordered", "whole_picture", "wanted"),
    [
        (True, False, [[2, 8], [0, 5]]),
        (True, True, [[1, 8], [0, 4]]),
        (False, False, [[4], [5]]),
        (False, True, [[4.5], [4]]),
    ],
)
def test_picture_blocks_by_hand(ordered, whole_picture, wanted):
    """Each 99 is padding, so the second row lacks its first picture."""
    features = np.array([[[1, 3], [8, 99]], [[99, 99], [4, 6]]])
    found = picture_blocks(features[..., None], features != 99, ordered, whole_picture)
    assert_array_equal(found, wanted)


def test_a_missing_block_stays_zero_when_the_others_are_centred():
    found = normalized(
        np.array([[3, 4, 0, 0]]), np.array([0.6, 0, 0.5, 0.5]), [BlockSpec("", "text", 2, GRID)] * 2
    )
    assert_allclose(found, [[0, 1, 0, 0]], atol=1e-6)


def test_fusion_reads_real_words_and_regions_and_no_padding():
    blueprint = tiny.blueprint(two_towers(fusion="lxmert"))
    fused = jax.jit(lambda x: features_of(blueprint.bind(blueprint.initial_weights(0)), x))
    _, word_mask, regions, boxes, region_mask = tiny.random_inputs(4)
    words = np.random.default_rng(0).normal(size=(*word_mask.shape, WIDTH)).astype(np.float32)
    inputs = TowerInputs(np.ones((4, 3 * WIDTH)), words, word_mask, regions, boxes, region_mask)
    wanted = fused(inputs)
    for field, mask in (("words", word_mask), ("pictures", region_mask)):
        values, real = getattr(inputs, field), mask[..., None]
        other_padding = fused(inputs._replace(**{field: np.where(real, values, -values)}))
        assert_allclose(other_padding, wanted, atol=1e-6, err_msg=field)
        other_content = fused(inputs._replace(**{field: np.where(real, -values, values)}))
        assert np.abs(other_content - wanted).max() > 0.01


def test_tuned_towers_keep_pictures_in_order_and_give_zeros_for_missing_inputs():
    sizes = LayerSizes(WIDTH, 2, 8)
    picture = PictureConfig(sizes, 1, 4, 2, 1e-6, mean=[0.5] * 3, std=[0.5] * 3)
    text = TextConfig(sizes, 1, 1e-6, "gelu", "bert", 9, 4, 4, pad_id=0, num_segments=1)
    config = dataclasses.replace(
        two_towers(tuned_picture_layers=1, tuned_text_layers=1),
        tuned_picture=dataclasses.asdict(picture),
        tuned_text=dataclasses.asdict(text),
    )
    blueprint = Blueprint(TunedTowers(config, Compute()))
    towers = blueprint.bind(blueprint.initial_weights(0))
    # The second row lacks its sentence and its second picture.
    pixels = np.random.default_rng(0).integers(256, size=(2, 2, 4, 4, 3), dtype=np.uint8)
    has_picture, ids = np.array([[True, True], [True, False]]), np.array([[1, 2, 0], [0, 0, 0]])
    inputs = TowerInputs(np.zeros((2, 0)), ids, ids > 0, pixels, None, has_picture[..., None])

    found = jax.jit(lambda: towers(inputs))()
    pictures = towers.picture(pixels.reshape(4, 4, 4, 3)).pooled
    sentence = towers.text(ids[:1, :2], np.ones((1, 2), bool)).pooled[0]
    zeros = np.zeros(WIDTH)
    wanted = [[pictures[0], pictures[1], sentence], [pictures[2], zeros, zeros]]
    assert_allclose(found.vectors.reshape(2, 3, WIDTH), wanted, atol=1e-5)
    assert_allclose(found.pictures[0, :, 0], pictures[:2], atol=1e-5)
    assert_array_equal(found.region_mask, has_picture[..., None].repeat(5, axis=-1))


@pytest.mark.parametrize(
    ("fusion", "change", "accepted"),
    [
        (None, {}, True),
        ("lxmert", {}, False),
        (None, {"whole_picture": False}, False),
        (None, {"fingerprint": 2}, False),
    ],
)
def test_only_a_head_on_pooled_vectors_can_take_them_from_a_grid(fusion, change, accepted):
    pooled = Extractor("tower", grid=POOLED, fingerprint=1)
    model = dataclasses.replace(two_towers(fusion=fusion), extractor=pooled)
    data = dataclasses.replace(model, extractor=dataclasses.replace(GRID, **change))
    assert same_features(model, data) == accepted
