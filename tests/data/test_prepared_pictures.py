"""The views that `prepare` stores, and the settings and files that it refuses for pictures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mixmatch_jax.cli.main import run
from mixmatch_jax.data.augmentation import PictureViews, open_view
from mixmatch_jax.data.encoders import PictureEncoder
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.row_encoder import RowEncoder
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.store import open_store
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import UserError
from tests import photos


def test_only_the_train_splits_pictures_get_views(tmp_path, vit):
    table = pd.read_csv(photos.color_table(tmp_path, 4))
    table.assign(split=["train", "dev", "train", "test"]).to_csv(tmp_path / "table.csv")
    paths = [
        f"--source={tmp_path}/table.csv",
        f"--output={tmp_path}/store",
        f"--extractor={vit[1]}",
    ]
    flags = ["--grid=2", "--views=2", "--change_hue", "--store_dtype=float16"]
    assert run(["prepare", "--format=table", *paths, *flags]) == 0
    store = open_store(tmp_path / "store")
    assert (store.views, store.stored_dtype) == (PictureViews(2, hue=True), "float16")
    trained = [each.images[0] for each in store.split("train")]
    views = store.views.of(
        dict(zip(trained, [tmp_path / "0.png", tmp_path / "2.png"], strict=True))
    )
    assert store.image_rows.keys() - store.pictures.keys() == views.keys()
    assert (len(store.pictures), len(views)) == (4, 8)
    wanted = dict(
        PictureEncoder(str(vit[1]), 2).encoded({id: open_view(v) for id, v in views.items()})
    )
    stored = store.images.read(np.array([store.image_rows[id] for id in wanted])).features
    assert_allclose(stored, list(wanted.values()), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"image": "a"}, {"features": "f.tsv", "views": 2}, "for pictures, and precomputed"),
        ({"image": "a"}, {"features": "f.tsv", "precision": "auto"}, "--precision is for pictures"),
        ({"image": "a"}, {"features": "f.tsv", "objects": 5}, "--objects is for pictures"),
        ({}, {"views": 2}, "--views is for pictures"),
        ({}, {"change_hue": True}, "needs --views"),
        ({}, {"views": -1}, "use 0 to 64"),
        ({}, {"frames": 0}, "use 1 to 64"),
        ({}, {"classes": "a.txt"}, "--classes is for --format=vqa"),
    ],
)
def test_settings_that_cannot_apply_are_refused(tmp_path, columns, options, message):
    frame = pd.DataFrame({"sentence": ["A dog."]} | columns)
    with pytest.raises(UserError, match=message):
        prepare("table", frame, tmp_path / "store", Options(**options))


def test_a_picture_that_is_overwritten_after_its_check_is_not_cached(tmp_path, siglip):
    table, cache = photos.color_table(tmp_path, 1), tmp_path / "cache"
    options = Options(extractor=str(siglip), cache=cache)
    corpus = read_table_corpus(table, options, None)
    rows = Rows.of_table(open_table(table, options))
    towers = RowEncoder.for_rows(rows, siglip, [])
    photos.picture(seed=9).save(tmp_path / "0.png")
    for encode in (
        lambda: list(corpus.images),
        lambda: towers.blocks(rows, options.prediction_cache()),
    ):
        with pytest.raises(UserError, match=r"0\.png cannot be used: the file has changed"):
            encode()
    assert not list(cache.glob("*/*"))
