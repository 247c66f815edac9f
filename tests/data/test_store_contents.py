"""What a store keeps beside plain features and labels, and how a run notices a change in it."""

import dataclasses
import json

import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_array_equal

from mixmatch_jax.data import store
from mixmatch_jax.data.dataset import Example, ImageFeatures, changes, read_digests
from mixmatch_jax.data.features import records
from mixmatch_jax.data.media.augmentation import PictureViews
from mixmatch_jax.data.readers.corpus import Corpus
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.task import Task

TASK = Task(("x", "y"), 1, ordered=True)
TOWER = Extractor("tower", 0, 1)


def image(id, value=1.0, classes=None, regions=2):
    features, boxes = np.full((regions, 3), value, "f4"), np.full((regions, 4), 0.1, "f4")
    return ImageFeatures(id, features, boxes, classes and np.array(classes))


@pytest.fixture
def stored(tmp_path_factory):
    def write(images=None, labels=(0, None), task=TASK, dtype="float32", extractor=None, **fields):
        rows = [Example(id, "", (id,), each, id, id) for id, each in zip("ab", labels, strict=True)]
        images = images or [image("a"), image("b")]
        corpus = Corpus(task, {"train": rows[:1], "dev": rows[1:]}, images, extractor, **fields)
        folder = epath.Path(tmp_path_factory.mktemp("store"))
        store.write_store(corpus, folder, dtype=dtype)
        return store.open_store(folder)

    return write


@pytest.fixture(params=["on disk", "in memory"])
def anywhere(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(store, "_IN_MEMORY_BYTES", 0)


def difference(old, new):
    return changes(json.loads(json.dumps(old.fingerprint())), new.fingerprint())


def test_labels_of_several_classes_come_back_and_are_fingerprinted(stored):
    soft, labels = dataclasses.replace(TASK, kind="soft"), (((0, 0.3), (1, 1.0)), ())
    dataset = stored(labels=labels, task=soft)
    assert tuple(split[0].label for split in dataset.splits.values()) == labels
    assert dataset.task == soft
    other = stored(labels=(((0, 0.6), (1, 1.0)), None), task=soft)
    assert difference(dataset, other) == [f"the labels of {n} changed" for n in ("train", "dev")]
    several = dataclasses.replace(dataset, task=dataclasses.replace(TASK, kind="multiple"))
    assert difference(dataset, several) == ["the kind of label changed"]


def test_object_classes_come_back_padded(stored, anywhere):
    dataset = stored([image("a", classes=[2], regions=1), image("b")])
    assert dataset.object_classes == ("0", "1", "2")
    assert dataset.images.read(np.array([[0, 1]])).classes.tolist() == [[[2, -1], [-1, -1]]]
    assert read_digests(dataset.images, dataset.image_rows) == dataset.image_digests()
    plain = stored(object_classes=("dog",))
    assert plain.object_classes == () and plain.images.read(np.array([0])).classes is None


def test_object_classes_are_fingerprinted_and_checked(stored):
    def with_classes(classes, names=("cat", "dog")):
        return stored([image("a", classes=classes), image("b")], object_classes=names)

    first = with_classes([0, 1])
    assert first.object_classes == ("cat", "dog")
    assert difference(first, with_classes([1, 1])) == ["the pictures or features of train changed"]
    renamed = with_classes([0, 1], ("cat", "cow"))
    assert difference(first, renamed) == ["the regions' object classes changed"]
    with pytest.raises(UserError, match="class 2, but only 2"):
        with_classes([0, 2])


def test_views_are_kept_and_fingerprinted(stored, anywhere, monkeypatch):
    monkeypatch.setattr(records, "IMAGES_PER_SHARD", 1)

    def with_views(ids=("weak", "strong"), hue=False):
        images = [image(id, value) for value, id in enumerate(["a", *ids, "b"])]
        return stored(images, views=PictureViews(1, hue), extractor=TOWER)

    dataset = with_views()
    assert dataset.views == PictureViews(1)
    rows = np.array([dataset.image_rows[id] for id in ("a", "b", "weak", "strong")])
    assert dataset.images.read(rows).features[:, 0, 0].tolist() == [0, 3, 1, 2]
    assert difference(dataset, with_views(("strong", "weak"))) == []
    for other in (stored(extractor=TOWER), with_views(hue=True), with_views(("weak", "other"))):
        assert difference(dataset, other) == ["the pictures' augmented views changed"]


def test_half_precision_rounds_the_features_alone(stored, anywhere):
    images = [image("a", 2049), image("b", -65504)]  # past 2048, float16 holds even numbers
    half = stored(images, dtype="float16", extractor=TOWER)
    regions = half.images.read(np.array([0, 1]))
    assert regions.features.dtype == np.float32
    assert regions.features[:, 0, 0].tolist() == [2048, -65504]
    assert_array_equal(regions.boxes, np.float32(0.1))
    full = stored(images, extractor=TOWER)
    assert difference(full, half) == ["the features' number type changed"]


@pytest.mark.parametrize("value", [7e4, -7e4, 1e-6])
def test_half_precision_refuses_what_it_cannot_hold(stored, value):
    with pytest.raises(UserError, match=r"features of b .*--store_dtype=float32"):
        stored([image("a", 0), image("b", value)], dtype="float16")


def test_an_unknown_number_type_is_refused(stored):
    with pytest.raises(UserError, match="choose from float32, float16"):
        stored(dtype="int8")


def test_plain_data_has_the_fingerprint_that_earlier_runs_recorded(stored):
    assert stored().fingerprint() == {
        "classes": "8164c53b977060f6",
        "images_per_row": "4510f46c5be3b771",
        "origin": "none",
        "splits": {
            "train": {
                "size": 1,
                "rows": "b8c5daa6c29dfc2c",
                "groups": "dfad61eea782d3e6",
                "labels": "cd65ea2c2ad99e94",
                "pictures": "db06f7e251e9bef4",
            },
            "dev": {
                "size": 1,
                "rows": "046396d69de65bf3",
                "groups": "6d49bfd038755372",
                "labels": "456e2e3fa05ee1e2",
                "pictures": "db06f7e251e9bef4",
            },
        },
    }
