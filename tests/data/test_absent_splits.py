"""Corpora whose annotations cover more splits than the user has pictures or features for."""

import json

import numpy as np
import pytest

from mixmatch_jax.cli import main
from mixmatch_jax.data import store
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.errors import UserError
from tests import photos, tiny

SPLITS, ROWS = tiny.corpus({"train": 2, "dev": 1, "test1": 1, "test2": 1})


def nlvr2(folder, *absent):
    """The annotations of every split, and features of all images whose names start otherwise."""
    rows = [row for row in ROWS if not row.startswith(absent)]
    return tiny.write_corpus(folder / "source", SPLITS, rows)


def sizes(folder):
    return {name: len(split) for name, split in store.open_store(folder / "store").splits.items()}


def test_the_readmes_nlvr2_prepare_skips_test2(tmp_path, messages, monkeypatch):
    monkeypatch.setattr(main, "_configure_logging", lambda: None)
    source = nlvr2(tmp_path, "test2")
    flags = [f"--source={source}", f"--features={source}", f"--output={tmp_path / 'store'}"]
    assert main.run(["prepare", "--format=nlvr2", *flags]) == 0
    assert sizes(tmp_path) == {"train": 8, "dev": 4, "test1": 4}
    assert "The split test2 is skipped" in messages[0]


def test_a_test_split_that_lacks_only_some_features_is_refused(tmp_path):
    source = nlvr2(tmp_path, "test2", "test1-0-0-img0")
    with pytest.raises(UserError, match=r"1 examples need .*: test1-0-0-img0 \("):
        prepare("nlvr2", source, tmp_path / "store", Options(features=source))


def test_dev_without_features_is_refused_before_any_is_stored(tmp_path, monkeypatch):
    source = nlvr2(tmp_path, "dev")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="for any image of dev"):
        patch.setattr(store, "write_images", None)
        prepare("nlvr2", source, tmp_path / "store", Options(features=source))
    prepare("nlvr2", source, tmp_path / "store", Options(features=source, drop_missing=True))
    assert sizes(tmp_path) == {"train": 8, "test1": 4, "test2": 4}


def test_vqa_skips_its_test_split(tmp_path):
    question = {"sent": "Is it red?", "label": {"yes": 1, "no": 0.3}}
    splits = {
        name: [question | {"question_id": number, "img_id": f"COCO_x_{number:012}"}]
        for number, name in enumerate(("train", "minival", "test"), 1)
    }
    rows = [tiny.tsv_row(f"COCO_x_{n:012}", np.ones((1, 3)), [[0, 0, 9, 9]]) for n in (1, 2)]
    source = tiny.write_corpus(tmp_path / "source", splits, rows)
    prepare("vqa", source, tmp_path / "store", Options(features=source))
    assert sizes(tmp_path) == {"train": 1, "dev": 1}


@pytest.mark.parametrize(
    ("format", "absent", "identifier", "pictures"),
    [
        ("nlvr2", "test2", "{}-1-0-0", ["dev-1-0-img0", "dev-1-0-img1"]),
        ("nlvr", "hidden", "1-0", ["dev-1-0-0"]),
    ],
)
def test_a_test_split_without_pictures_is_skipped(
    vit, tmp_path, format, absent, identifier, pictures
):
    for split in ("dev", absent):
        row = {"identifier": identifier.format(split), "sentence": "Dogs.", "label": "true"}
        (tmp_path / f"{split}.json").write_text(json.dumps(row) + "\n")
    (tmp_path / "images").mkdir()
    for name in pictures:
        photos.picture().save(tmp_path / f"images/{name}.png")
    options = Options(images=tmp_path / "images", extractor=str(vit[1]), grid=0)
    prepare(format, tmp_path, tmp_path / "store", options)
    assert sizes(tmp_path) == {"dev": 1}
