"""Rounded weights of whole towers, and the cache that keeps those of Hub commits."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import mixmatch_jax
from mixmatch_jax import PictureEncoder, TextEncoder, UserError
from mixmatch_jax.weights import hub, towers
from tests import photos

SENTENCES = ["a dog sits", "two red cats", "grass"]


def vectors_of(name, precision):
    pictures = PictureEncoder(name, precision=precision)([photos.picture()]).pooled
    return np.vstack([pictures, TextEncoder(name, precision).vectors(SENTENCES)])


@pytest.fixture
def snapshot(siglip, tmp_path, monkeypatch):
    """The files that the Hub serves for any name."""
    folder = shutil.copytree(siglip, tmp_path / ("a" * 40))
    monkeypatch.setattr(hub, "_download", lambda *_: folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


def test_a_tower_in_int8_is_close_whatever_the_batch(siglip):
    exact, halved, rounded = (vectors_of(str(siglip), p) for p in ("float32", "bfloat16", "int8"))
    errors = np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert errors.max() < 0.05 and (rounded != halved).any(1).all()
    alone = TextEncoder(str(siglip), "int8").vectors(SENTENCES[:1])
    assert_allclose(alone[0], rounded[1], atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_hub_commit_is_converted_once(snapshot, precision, monkeypatch):
    wanted, record = vectors_of(str(snapshot), precision), TextEncoder(str(snapshot)).extractor
    assert not (snapshot.parent / "cache").exists()
    assert_array_equal(vectors_of("some/siglip", precision), wanted)
    monkeypatch.setattr(towers, "read_tensors", None)
    assert_array_equal(vectors_of("some/siglip", precision), wanted)
    assert TextEncoder("some/siglip", precision).extractor.matches(record)


@pytest.mark.parametrize("damage", [lambda own: own[:-3] + b"bad", lambda own: own[:-3]])
def test_damaged_files_are_made_again(snapshot, damage):
    wanted, record = vectors_of("some/siglip", "int8"), TextEncoder("some/siglip").extractor
    files = {file: file.read_bytes() for file in snapshot.parent.glob("cache/*/weights/*/*")}
    for file, content in files.items():
        file.write_bytes(damage(content))
    assert TextEncoder("some/siglip").extractor == record
    assert_array_equal(vectors_of("some/siglip", "int8"), wanted)
    assert len(files) == 4 and all(file.read_bytes() == files[file] for file in files)


def test_changed_weights_are_noticed(snapshot):
    record, file = TextEncoder("some/siglip", "int8").extractor, snapshot / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file(
        {name: np.asarray(2 * each) for name, each in tensors.items()}, file
    )
    assert_array_equal(vectors_of("some/siglip", "int8"), vectors_of(str(snapshot), "int8"))
    assert not TextEncoder("some/siglip", "int8").extractor.matches(record)


def test_a_cache_that_cannot_be_written_is_done_without(snapshot):
    (snapshot.parent / "cache").touch()
    assert_array_equal(vectors_of("some/siglip", "int8"), vectors_of(str(snapshot), "int8"))


def test_a_model_that_is_fitted_in_int8_records_that_and_loads(siglip, tmp_path):
    table, towers = photos.color_table(tmp_path), {"extractor": siglip, "text_towers": [siglip]}
    model = mixmatch_jax.fit(table, tmp_path / "model", precision="int8", **towers)
    assert {each.precision for each in model.config.towers} == {"int8"}
    row = SENTENCES[:1], [photos.picture()]
    loaded = mixmatch_jax.load(tmp_path / "model", precision="int8")
    assert_array_equal(loaded.predict_proba(*row), model.predict_proba(*row))
    with pytest.raises(UserError, match="precision is 'int8'"):
        mixmatch_jax.TrainConfig(precision="int8").validate()
