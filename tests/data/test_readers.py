"""Reading NLVR's and NLVR2's annotations, and region features in TSV files."""

import array
import base64
import json
import zipfile

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers import regions
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.image_lookup import precomputed_features
from mixmatch_jax.data.readers.nlvr import read_nlvr
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2_splits
from mixmatch_jax.errors import UserError
from tests import tiny

OFFICIAL = {"identifier": "dev-85-2-1", "sentence": "Un café.", "label": "True"}
IMAGES = ("dev-85-2-img0", "dev-85-2-img1")
EXAMPLE = Example("dev-85-2-1", "Un café.", IMAGES, 1, group="dev-85", statement="dev-85-1")
LXMERT = {
    "identifier": "dev-85-2-1",
    "sent": "Un café.",
    "label": 1,
    "img0": IMAGES[0],
    "img1": IMAGES[1],
}
LINE = json.dumps(OFFICIAL, ensure_ascii=False)
ROW = tiny.tsv_row("a", [[1, 2, 3]], [[20, 10, 200, 50]])


def read_annotations(folder, content, name="dev.json"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_nlvr2_splits(epath.Path(folder))


def read_features(folder, content, wanted=("a",)):
    (folder / "features.tsv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return images_in(folder, wanted)


def images_in(path, wanted=("a",)):
    rows_by_image = {name: ["x"] for name in wanted}
    return list(precomputed_features(rows_by_image, Options(path), source=path).images)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("dev.json", LINE),
        ("Dev.JSONL", f"\ufeff{LINE}\r\n\r\n"),
        ("dev.json", json.dumps(OFFICIAL | {"label": True, "sentence": " Un café. "})),
        ("dev.json", json.dumps(OFFICIAL | {"label": "TRUE"})),
        ("valid.json", json.dumps([LXMERT], indent=4)),
    ],
)
def test_annotation_forms(tmp_path, name, content):
    assert read_annotations(tmp_path, content, name) == {"dev": [EXAMPLE]}


@given(st.text(min_size=1).filter(str.strip))
def test_any_sentence_survives(tmp_path_factory, sentence):
    line = json.dumps(OFFICIAL | {"sentence": sentence}, ensure_ascii=False)
    [example] = read_annotations(tmp_path_factory.mktemp("any"), line)["dev"]
    assert example.sentence == sentence.strip()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{LINE}\n{LINE[:20]}", "line 2: not valid JSON"),
        (f"{LINE}\n{LINE}", "repeats the identifiers dev-85-2-1"),
        (LINE.replace("True", "maybe"), "line 1: the label 'maybe'"),
        (LINE.replace("Un café.", " "), "sentence is empty"),
        (LINE.replace("Un café.", "a" * 100_001), "longer than 100,000"),
        (LINE.replace("dev-85-2-1", "=1+1"), "is not split-set-pair-sentence"),
        (LINE.replace('"sentence"', '"text"'), "'sentence' is missing"),
        (LINE.encode("cp1252"), "not UTF-8"),
        (LINE.encode("utf-16"), "not UTF-8"),
        ("[1]", "row 1: expected a JSON object"),
        ("", "holds no examples"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_annotations(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_annotations(tmp_path, content)


def test_two_files_for_one_split_are_refused(tmp_path):
    read_annotations(tmp_path, LINE)
    with pytest.raises(UserError, match="both hold the split dev"):
        read_annotations(tmp_path, json.dumps([LXMERT]), "valid.json")


def six_columns(row):
    name, height, width, *_, count, boxes, features = row.split("\t")
    return "\t".join([name, width, height, count, boxes, features])


@pytest.mark.parametrize(
    "content",
    [
        ROW,
        six_columns(ROW),
        f"\ufeff{ROW}\r\n\r\n",
        f"img_id\timg_h\n{ROW}\n{ROW}\n",
        "\t".join(f'"{cell}"' for cell in ROW.split("\t")),
        tiny.tsv_row("a", [[1, 2, 3]], [[20, 10, 201, 50]]),
    ],
    ids=["ten", "six", "windows", "header and copy", "quoted", "a pixel over"],
)
def test_feature_forms(tmp_path, content):
    [image] = read_features(tmp_path, content)
    assert_array_equal(image.features, [[1, 2, 3]])
    assert_allclose(image.boxes, [[0.1, 0.1, 1, 0.5]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ROW[:-3], r"line 1 \(a, for x\)\] its features are not float32"),
        (ROW.rpartition("\t")[0], "9 columns"),
        (ROW.replace("\t", ","), "not tab-separated"),
        (ROW.encode("utf-16"), "not tab-separated UTF-8"),
        (tiny.tsv_row("a", [[np.nan]], [[0, 0, 1, 1]]), "NaN"),
        (tiny.tsv_row("a", [[1]], [[0, 0, 200, 100]], width=100, height=200), "swapped"),
        (tiny.tsv_row("a", [[1]], [[0, 0, 50, 50]], height=np.nan), "not an image's size"),
        (tiny.tsv_row("a", [[1]] * 257, [[0, 0, 1, 1]] * 257), "257 regions"),
        (
            ROW + "\n" + tiny.tsv_row("a", [[9, 2, 3]], [[20, 10, 200, 50]]),
            "line 1 gives different features",
        ),
        ("a\t" + "x" * regions.MAX_IMAGE_BYTES, "longer than 16 MiB"),
    ],
    ids=lambda value: str(value)[-16:],
)
def test_bad_features(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_features(tmp_path, content)


@pytest.mark.parametrize("ids", [[7], [], [7, 8], [100_000], [-2]])
def test_object_classes_are_one_for_each_box_or_absent(tmp_path, ids):
    cells = tiny.tsv_row("a", np.ones((1, 3)), [[0, 0, 9, 9]]).split("\t")
    row = "\t".join([*cells[:3], tiny.encoded(ids, "<i8"), *cells[4:]])
    if ids in ([7], []):
        assert_array_equal(read_features(tmp_path, row)[0].classes, ids or None)
        return
    with pytest.raises(UserError, match="object ids are not one int64"):
        read_features(tmp_path, row)


def test_zips(tmp_path):
    path = tmp_path / "features.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._valid_obj36.tsv", b"\0\5\x16\7")
        archive.writestr("nlvr2/valid_obj36.tsv", ROW)
    assert [image.id for image in images_in(path)] == ["a"]
    with_password = bytearray(content := path.read_bytes())
    with_password[content.rindex(b"PK\1\2") + 8] |= 1  # the last member's flag for encryption
    for unreadable in (content[:-30], with_password):
        path.write_bytes(unreadable)
        with pytest.raises(UserError, match="cannot be unzipped"):
            images_in(path)


@pytest.mark.parametrize(
    ("name", "width", "height"), [("coco_obj36.tsv", 2, 1), ("trainval_36.zip", 1, 2)]
)
def test_real_features(shared, name, width, height):
    """Against the standard library's decoding, by the columns that their makers document."""
    path = shared / "data/region_features" / name
    if name.endswith(".zip"):
        with zipfile.ZipFile(path) as archive:
            text = archive.read(archive.namelist()[-1]).decode()
    else:
        text = path.read_text()
    rows = [line.split("\t") for line in text.splitlines()]
    images = images_in(path, [row[0] for row in rows])
    assert [image.features.shape for image in images] == [(36, 2048)] * 10
    for image, row in zip(images, rows, strict=True):
        boxes, features = (array.array("f", base64.b64decode(cell)) for cell in row[-2:])
        extent = [int(row[width]), int(row[height])] * 2
        assert_array_equal(image.features.ravel(), features)
        assert_allclose((image.boxes * extent).ravel(), boxes, rtol=1e-6)


def test_nlvr_features_by_hand(tmp_path):
    def block(y, color):
        return {"x_loc": 40, "y_loc": y, "size": 20, "type": "square", "color": color}

    tower = [block(80, "#0099ff"), block(59, "Yellow")]
    corner = [{"x_loc": 90, "y_loc": 0, "size": 10, "type": "circle", "color": "Black"}]
    row = {"identifier": "7-1", "sentence": "A tower.", "label": "false"}
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/dev.json").write_text(
        json.dumps(row | {"structured_rep": [tower, corner, tower[::-1]]})
    )
    corpus = read_nlvr(epath.Path(tmp_path), Options(), None)
    assert corpus.splits == {
        "dev": [Example("7-1", "A tower.", ("box-0", "box-1", "box-0"), 0, "7", "7")]
    }
    first, second = corpus.images
    assert_allclose(first.boxes, [[0.4, 0.59, 0.6, 0.79], [0.4, 0.8, 0.6, 1]])
    # colour, shape, size, left/top/right/bottom, topmost, level, below, above, objects in the box
    expected = [
        "001 010 010 0000 1 0100 010 000 01000000",
        "010 010 010 0001 0 1000 000 001 01000000",
        "100 100 100 0110 1 1000 000 000 10000000",
    ]
    bits = [[int(bit) for bit in line.replace(" ", "")] for line in expected]
    assert_array_equal([*first.features, *second.features], bits)
