"""What the loader for two towers puts in a batch: its masks, and the views of its pictures."""

import dataclasses

import numpy as np
from PIL import Image

from mixmatch_jax.data.batching.loaders import Augmentation, TowerLoader, View
from mixmatch_jax.data.dataset import Regions
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.media.augmentation import Augmented, PictureViews, open_view
from mixmatch_jax.data.media.pictures import content_digest
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import load_picture_tower
from tests import photos, tiny

ROWS = np.array([2, 0, 1])
SEEDS = np.array([5, 6, 7])


def three_rows(**settings):
    return tiny.clusters(rows={"train": 3}, **settings)


def loader(data, towers=None, fusion=None, tuned_layers=0, **fields):
    sizes = Architecture(backbone="two_towers", fusion=fusion, tuned_picture_layers=tuned_layers)
    config = ModelConfig(sizes, 0, data.feature_size, data.task, data.extractor, **fields)
    model, views = SavedModel(config, {}, None), Augmentation(pictures=not fusion)
    return TowerLoader(Rows.of_store(data.split("train"), data), model, towers or Towers(), views)


def test_padding_is_masked_in_words_and_in_regions(text_tower):
    sentences, towers = ("dog", "", "the cat sits"), Towers()
    present = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1]], bool)
    images = Regions(np.ones((3, 3, 3), "f"), np.ones((3, 3, 4), "f"), present)
    data = dataclasses.replace(three_rows(sentence=sentences.__getitem__), images=images)
    source = towers.source(str(text_tower))
    text = source.encoder
    inputs = loader(data, towers, "lxmert", sources=(source.spec,)).inputs(ROWS, length=8)
    lengths = [len(text.token_ids("the cat sits")), len(text.token_ids("dog")), 0]
    assert inputs.word_mask.tolist() == [[i < length for i in range(8)] for length in lengths]
    assert inputs.region_mask[:, 0].tolist() == present[ROWS].tolist()


def test_a_pooled_view_is_of_its_own_picture_and_strength():
    """An image's features are its row, and 0 if it is the original, 1 if weak and 2 if strong."""
    views, features = PictureViews(1), {}
    for row in (1, 2, 0):
        name = str(row)
        ids = [name, *views.ids(name, strong=False), *views.ids(name, strong=True)]
        features |= {each: [(row, kind, 1)] for kind, each in enumerate(ids)}
    images = Regions(np.array([*features.values()], "f"), np.ones((9, 1, 4)), np.ones((9, 1), bool))
    rows = {name: row for row, name in enumerate(features)}
    pooled = loader(dataclasses.replace(three_rows(), images=images, image_rows=rows, views=views))
    for view, kinds in ((None, {0}), (View(False, SEEDS), {0, 1}), (View(True, SEEDS), {2})):
        vectors = pooled.inputs(ROWS, 1, view)
        assert vectors[:, 0].tolist() == ROWS.tolist() and set(vectors[:, 1]) == kinds


def test_a_view_from_pixels_is_of_its_own_picture_and_strength(siglip, tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(3)]
    for row, (path, color) in enumerate(zip(paths, photos.COLORS.values(), strict=True)):
        photos.picture(color, row).save(path)
    files = {content_digest(path.read_bytes()): str(path) for path in paths}
    data = tiny.edited(three_rows(), "train", lambda each: {"images": ([*files][int(each.id)],)})
    tower = load_picture_tower(str(siglip)).config
    from_files = loader(
        dataclasses.replace(data, pictures=files),
        tuned_layers=1,
        tuned_picture=dataclasses.asdict(tower),
    )
    for strong in (False, True):
        pixels = from_files.inputs(ROWS, 1, View(strong, SEEDS)).pictures[:, 0]
        for found, row, seed in zip(pixels, ROWS, SEEDS.tolist(), strict=True):
            wanted = open_view(Augmented(Image.open(paths[row]), strong, seed))
            np.testing.assert_array_equal(found, tower.pixels(wanted))
