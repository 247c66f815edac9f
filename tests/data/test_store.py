"""Writing a store and reading it back, also after damage or an interruption."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax.data import store
from mixmatch_jax.data.features import records
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.errors import UserError
from tests import tiny


def prepared(tmp_path, splits, images, **options):
    source = tiny.write_corpus(tmp_path / "source", splits, images)
    prepare("nlvr2", source, tmp_path / "store", Options(features=source, **options))
    return store.open_store(tmp_path / "store")


@pytest.mark.parametrize("in_memory_bytes", [0, 10**9])
def test_images_are_kept_once_exactly_and_padded(tmp_path, monkeypatch, in_memory_bytes):
    monkeypatch.setattr(store, "_IN_MEMORY_BYTES", in_memory_bytes)
    monkeypatch.setattr(records, "IMAGES_PER_SHARD", 3)
    rng = np.random.default_rng(0)
    names = [f"dev-0-{pair}-img{side}" for pair in range(4) for side in range(2)]
    features = {name: rng.normal(size=(1 + i % 3, 5)).astype("f4") for i, name in enumerate(names)}
    images = [
        tiny.tsv_row(name, array, [[0, 0, 100, 100]] * len(array))
        for name, array in features.items()
    ]
    rows = [
        {"identifier": f"dev-0-{pair}-{i}", "sentence": "Dogs."} for pair, i in np.ndindex(4, 2)
    ]
    dataset = prepared(tmp_path, {"dev": rows}, [*images, tiny.tsv_row("unused", [[1]], [[0] * 4])])

    assert len(dataset.split("dev")) == len(dataset.image_rows) == 8
    for name, array in features.items():
        [read], [boxes], [mask], _ = dataset.images.read(np.array([dataset.image_rows[name]]))
        assert_array_equal(read, np.pad(array, [(0, 3 - len(array)), (0, 0)]))
        assert_allclose(boxes[mask], [[0, 0, 0.5, 1]] * len(array))


def test_tfds_itself_opens_the_images(store):
    builder = tfds.builder_from_directory(store / "region_features/1.0.0")
    source = builder.as_data_source(split="images")
    assert len(source) == 230
    assert source[0]["id"] == b"train-0-0-img0"


def test_missing_images(tmp_path, messages, monkeypatch):
    monkeypatch.setattr(records, "IMAGES_PER_SHARD", 2)
    splits, images = tiny.corpus({"train": 2})
    with pytest.raises(UserError, match=r"2 examples .* train-0-0-img0, .*--drop_missing"):
        prepared(tmp_path, splits, images[3:])
    with pytest.raises(UserError, match="not prepared data"):
        store.open_store(tmp_path / "store")
    assert len(prepared(tmp_path, splits, images[3:], drop_missing=True).split("train")) == 6
    assert any("2 examples" in line and "dropped" in line for line in messages)


def test_features_of_two_sizes_are_refused(tmp_path):
    splits, images = tiny.corpus({"train": 1})
    images[-1] = tiny.tsv_row("train-0-3-img1", [[1, 2]], [[0, 0, 1, 1]])
    with pytest.raises(UserError, match="train-0-3-img1 has 2 features per region"):
        prepared(tmp_path, splits, images)


def test_a_killed_run_leaves_nothing_that_looks_complete(tmp_path):
    splits, images = tiny.corpus({"train": 2})
    source = tiny.write_corpus(tmp_path / "source", splits, images)
    os.mkfifo(pipe := tmp_path / "slow.tsv")
    flags = [f"--source={source}", f"--features={pipe}", f"--output={tmp_path / 'store'}"]
    command = [sys.executable, "-m", "mixmatch_jax", "prepare", "--format=nlvr2", *flags]
    with subprocess.Popen(command) as process, pipe.open("w") as feed:
        print(images[0], file=feed, flush=True)
        with pytest.raises(UserError, match="Another process"):
            prepared(tmp_path, splits, images)
        process.kill()
    with pytest.raises(UserError, match="unfinished"):
        store.open_store(tmp_path / "store")
    assert len(prepared(tmp_path, splits, images).split("train")) == 8
    with pytest.raises(UserError, match="not empty"):
        prepared(tmp_path, splits, images)


@pytest.mark.parametrize("length", [None, 0, -100])
def test_a_damaged_shard_is_named(tmp_path, length):
    prepared(tmp_path, *tiny.corpus({"train": 2}))
    [shard] = (tmp_path / "store").rglob("*.array_record-*")
    content = bytearray(shard.read_bytes())
    content[500] ^= 1
    shard.write_bytes(content[:length])
    with pytest.raises(UserError, match=f"{shard.name} is missing or damaged"):
        store.open_store(tmp_path / "store")
