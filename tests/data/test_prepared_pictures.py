"""The views that `prepare` stores, and the settings and files that it refuses for pictures."""

import base64
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.encoders import PictureEncoder
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.media.augmentation import PictureViews, open_view
from mixmatch_jax.data.media.pictures import CheckedPicture, open_picture
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.store import open_store
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import UserError
from mixmatch_jax.few_labels.session import Session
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
    towers = Towers(cache=options.prediction_cache())
    model = towers.linear_model(open_table(table, options), siglip, [])
    photos.picture(seed=9).save(tmp_path / "0.png")
    for encode in (
        lambda: list(corpus.images),
        lambda: towers.vectors(rows, model),
    ):
        with pytest.raises(UserError, match=r"0\.png cannot be used: the file has changed"):
            encode()
    assert not list(cache.glob("*/*"))


def scan(level):
    """A 16-bit scan that fades from black to `level`."""
    return Image.fromarray(np.linspace(0, level, 32 * 32).reshape(32, 32).astype(np.uint16))


def scans_table(folder):
    rows = [["image", "label"]]
    for index in range(12):
        scan((1000, 4000)[index % 2] + index).save(folder / f"{index}.png")
        rows.append([f"{index}.png", ("dim", "bright")[index % 2]])
    return photos.write_csv(folder / "table.csv", rows)


def shifted(picture, bits):
    return Image.fromarray((np.asarray(picture) >> bits).astype(np.uint8))


def test_a_store_keeps_its_scans_scale_for_views_and_pixels(tmp_path, vit):
    options = Options(extractor=str(vit[1]), grid=2, views=1)
    prepare("table", scans_table(tmp_path), tmp_path / "store", options)
    store = open_store(tmp_path / "store")
    assert store.columns["bits"] == 12
    example = next(e for e in store.split("train") if store.task.classes[e.label] == "dim")
    [id] = example.images
    eight_bits = shifted(scan(1000 + int(example.id) - 1), 4)
    assert_array_equal(
        open_picture(CheckedPicture(id, store.pictures[id])), eight_bits.convert("RGB")
    )
    items = {id: eight_bits} | store.views.of({id: eight_bits})
    wanted = dict(PictureEncoder(str(vit[1]), 2).encoded(items))
    stored = store.images.read(np.array([store.image_rows[id] for id in wanted])).features
    assert_allclose(stored, list(wanted.values()), atol=1e-4)


def test_a_published_corpus_keeps_its_scans_scale_too(tmp_path, vit):
    rows = [{"identifier": f"{index}-0", "sentence": "A scan."} for index in range(2)]
    (tmp_path / "dev.json").write_text(json.dumps(rows))
    for index, level in enumerate((1000, 4000)):
        scan(level).save(tmp_path / f"dev-{index}-0-0.png")
    options = Options(images=tmp_path, extractor=str(vit[1]), grid=2)
    prepare("nlvr", tmp_path, tmp_path / "store", options)
    store = open_store(tmp_path / "store")
    assert store.columns["bits"] == 12
    assert sorted(
        np.max(open_picture(CheckedPicture(*each))) for each in store.pictures.items()
    ) == [62, 250]


def test_a_model_reads_pictures_as_it_was_trained(tmp_path, siglip):
    saved, cache, dim = tmp_path / "model", tmp_path / "cache", tmp_path / "0.png"
    mixmatch_jax.fit(scans_table(tmp_path), saved, extractor=siglip, cache=cache)
    alone = photos.write_csv(tmp_path / "alone.csv", [["image", "label"], [dim.name, "bright"]])
    flags = [f"--model={saved}", f"--table={alone}", f"--cache={cache}"]
    icon = Image.new("RGBA", (32, 32))
    icon.paste("white", (8, 8, 24, 24))

    def check(shift, backdrop):
        model = mixmatch_jax.load(saved)
        on_backdrop = Image.new("RGB", icon.size, (backdrop,) * 3)
        on_backdrop.paste(icon, mask=icon)
        wanted = model.embed(images=[shifted(scan(1000), shift)] * 3 + [on_backdrop])
        found = model.embed(images=[dim, dim.read_bytes(), scan(1000), icon])
        assert_allclose(found, wanted, atol=1e-4)
        assert run(["embed", *flags, f"--output={tmp_path}/vectors.npz"]) == 0
        assert_allclose(np.load(tmp_path / "vectors.npz")["vectors"], wanted[:1], atol=1e-4)
        return model

    assert check(shift=4, backdrop=128).predict(images=[dim, tmp_path / "1.png"]) == [
        "dim",
        "bright",
    ]
    assert run(["evaluate", *flags, f"--mistakes={tmp_path}/page.html"]) == 0
    page = (tmp_path / "page.html").read_text()
    shown = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))
    assert_allclose(np.max(shown), 1000 // 16, atol=3)
    assert "#bits" not in page

    manifest = json.loads((saved / "model.json").read_text())
    del manifest["columns"]["bits"], manifest["columns"]["plain"]  # as release 0.2.0 wrote it
    (saved / "model.json").write_text(json.dumps(manifest))
    check(shift=2, backdrop=255)

    # Fitted again, it records the rules that it has read the table by.
    session = Session(tmp_path / "table.csv", model=saved, cache=cache)
    session.fit()
    session.save(saved)
    check(shift=2, backdrop=255)
