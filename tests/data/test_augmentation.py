"""Views keep a label true, and each name in a batch holds the view that it says."""

import colorsys
import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mixmatch_jax.data.batching.batches import Sampler, TrainingBatches
from mixmatch_jax.data.batching.loaders import Augmentation, TokenLoader
from mixmatch_jax.data.batching.tokenization import word_tokenizer
from mixmatch_jax.data.dataset import Regions
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.media.augmentation import (
    Augmented,
    PictureViews,
    open_view,
    with_words_dropped,
)
from tests import tiny

LEFT, RIGHT = (250, 160, 20), (30, 60, 200)


def halves():
    picture = Image.new("RGB", (100, 60), LEFT)
    picture.paste(RIGHT, (50, 0, 100, 60))
    return picture


def hue_change(picture, x, original):
    """In degrees, at the top of that column."""
    new, old = (colorsys.rgb_to_hsv(*each)[0] for each in (picture.getpixel((x, 0)), original))
    return 360 * abs((new - old + 0.5) % 1 - 0.5)


@given(st.booleans(), st.integers(0, 2**64))
def test_a_view_keeps_its_sides_its_hues_and_most_of_the_picture(strong, seed):
    view = open_view(Augmented(halves(), strong, seed))
    assert hue_change(view, 0, LEFT) < 3 and hue_change(view, view.width - 1, RIGHT) < 3
    assert min(view.width / 100, view.height / 60) >= (0.7 if strong else 0.9)
    assert view.tobytes() == open_view(Augmented(halves(), strong, seed)).tobytes()


def test_strong_views_change_more_than_weak_ones_and_hues_only_on_request():
    def views(strong, hue=False):
        return [open_view(Augmented(halves(), strong, seed, hue)) for seed in range(20)]

    def spread(pictures):
        return np.std([(each.width, *each.getpixel((each.width - 1, 0))) for each in pictures], 0)

    assert (spread(views(True)) > 2 * spread(views(False))).all()
    assert max(hue_change(each, 0, LEFT) for each in views(True, hue=True)) > 20
    assert max(hue_change(each, 0, LEFT) for each in views(False, hue=True)) < 3


@pytest.mark.parametrize(
    ("sentence", "left"),
    [
        ("The LEFT image has exactly two dogs, not 3.", "LEFT exactly two not 3."),
        ("There isn't a left-hand lamp behind the sofa", "isn't a left-hand behind"),
        ("How many red chairs are without arms?", "How many red without"),
        ("the dog", "the dog"),
        ("Links sind nicht zwei Hunde", "Links sind nicht zwei Hunde"),
    ],
)
def test_dropping_every_word_that_may_go(sentence, left):
    assert with_words_dropped(sentence, 1.0, np.random.default_rng(0)) == left


def test_words_are_dropped_at_the_rate():
    sentence = "the " + "dog " * 2000
    kept = with_words_dropped(sentence, 0.2, np.random.default_rng(0)).split()
    assert len(kept) == pytest.approx(1600, abs=50)


@pytest.fixture(scope="module")
def batches():
    """An image's features are its row and its kind: 0 original, 1 or 2 weak, 3 or 4 strong."""
    data = tiny.clusters(sentence=lambda index: "the dog sits near two cats")
    views, ids, features = PictureViews(2), [], []
    for row in range(60):
        ids += [str(row), *views.ids(str(row), strong=False), *views.ids(str(row), strong=True)]
        features += [[(row, kind)] for kind in range(5)]
    images = Regions(np.array(features, "f"), np.ones((300, 1, 4)), np.ones((300, 1), bool))
    rows = {name: row for row, name in enumerate(ids)}
    data = dataclasses.replace(data, images=images, image_rows=rows, views=views)
    tokenizer = word_tokenizer([data.split("train")[0].sentence], 1)
    settings = {"max_tokens": None, "max_positions": 9}
    loader = TokenLoader(
        Rows.of_store(data.split("train"), data),
        tokenizer,
        **settings,
        augmentation=Augmentation(True, False, 0.5),
    )
    names = ("labeled_strong", "unlabeled_strong", "unlabeled_weak_2")
    labeled, unlabeled = Sampler(loader, 32, (0, 0)), Sampler(loader, 40, (0, 1))
    anchor = np.arange(60.0)[:, None]
    return TrainingBatches(labeled, np.arange(60).take, unlabeled, names, anchor, with_rows=True)


def test_each_view_is_of_its_own_rows_and_strength(batches):
    batch = batches(1)
    views = {"labeled_weak": batch.labeled, "unlabeled_weak": batch.unlabeled, **batch.views}
    for name, inputs in views.items():
        rows, kinds = inputs.features[:, 0, 0].T
        assert rows.tolist() == (batch.rows if "unlabeled" in name else batch.labels).tolist()
        assert set(kinds) == ({3, 4} if "strong" in name else {0, 1, 2})
        assert (inputs.token_mask.sum(1).min() < 8) == ("strong" in name)
    assert (views["unlabeled_weak"].features != batch.view("unlabeled_weak_2").features).any()
    assert batch.anchor[:, 0].tolist() == batch.rows.tolist()


def test_views_are_the_same_on_any_number_of_hosts(batches):
    parts = (batches(3, host, 4) for host in range(4))
    joined = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
    jax.tree.map(np.testing.assert_array_equal, joined, batches(3))
