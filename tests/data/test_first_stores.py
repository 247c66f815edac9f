"""What cannot be seen from outside the package of the stores that release 0.1.0 wrote."""

import shutil

import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose

from mixmatch_jax.data import store
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2
from tests.released import first_release, releases

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return releases.stored(first_release, tmp_path_factory)


def features_by_row(dataset):
    examples = [each for name in sorted(dataset.splits) for each in dataset.split(name)]
    rows = [[dataset.image_rows[image] for image in each.images] for each in examples]
    return dataset.images.read(np.array(rows)).features


def test_a_store_has_the_fingerprint_of_the_same_data_prepared_today(stored, tmp_path, monkeypatch):
    source, new = epath.Path(stored / "corpus"), epath.Path(tmp_path / "new")
    corpus = read_nlvr2(source, Options(features=source), new)
    images = [image._replace(classes=None) for image in corpus.images]  # that release kept none
    new.mkdir(exist_ok=True)
    store.write_store(corpus._replace(images=images), new)
    wanted = store.open_store(new).fingerprint()
    assert store.open_store(stored / "features_store").fingerprint() == wanted
    monkeypatch.setattr(store, "_IN_MEMORY_BYTES", 0)
    large = shutil.copytree(stored / "features_store", tmp_path / "large")
    assert store.open_store(large).fingerprint() == wanted
    monkeypatch.setattr(store, "read_digests", None)  # it is read only once
    assert store.open_store(large).fingerprint() == wanted


@pytest.mark.parametrize(("vit", "name"), first_release.VIT_STORES.items())
def test_a_vit_gives_the_same_features(stored, tmp_path, vit, name):
    prepare("table", stored / "table.csv", tmp_path, Options(extractor=str(stored / vit), grid=2))
    old, new = store.open_store(stored / name), store.open_store(tmp_path)
    assert old.extractor.matches(new.extractor)
    assert old.fingerprint()["splits"] == new.fingerprint()["splits"]
    assert_allclose(features_by_row(new), features_by_row(old), atol=1e-5)
