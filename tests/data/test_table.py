"""Reading a user's CSV or JSON table, holding out its dev split, and finding its features."""

import json
import unicodedata

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.tables.formats import read_table
from mixmatch_jax.data.tables.holdout import regrouped, with_dev
from mixmatch_jax.data.tables.picture_cells import resolve_path
from mixmatch_jax.errors import UserError
from tests import photos, tiny

CLEAN = (
    'sentence,image,label\n"A dog, sitting.",café.jpg,True\nTwo cats,b.jpg,\nA cow,c.jpg,False\n'
)
OBJECTS = [
    {"sentence": "A dog, sitting.", "image": "café.jpg", "label": True},
    {"Sentence": "Two cats", "image": "b.jpg", "label": None},
    {"sentence": "A cow", "image": "c.jpg", "label": "false"},
]


def read(folder, content, name="table.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "features.tsv").touch()
    options = Options(**{"features": folder / "features.tsv"} | options)
    return read_table_corpus(epath.Path(folder / name), options, None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("bom.csv", "\ufeff" + CLEAN),
        ("crlf.CSV", CLEAN.replace("\n", "\r\n")),
        ("mac.csv", CLEAN.replace("\n", "\r")),
        ("semicolons.csv", "sep=;\n" + CLEAN.replace(",", ";").replace("dog;", "dog,")),
        ("tabs.tsv", CLEAN.replace(",", "\t").replace("dog\t", "dog,").replace('"', "")),
        ("blanks.csv", CLEAN.replace("\n", "\n\n,,\n")),
        ("title.csv", 'My "dogs, 2026\nsentence,,\n\n' + CLEAN),
        ("shouting.csv", CLEAN.replace("True", "TRUE").replace("False", "false")),
        ("spaces.csv", CLEAN.replace(",", " , ").replace("dog ,  ", "dog, ")),
        ("headers.csv", CLEAN.replace("sentence,image,label", "Sentence,IMAGE,Label")),
        ("decomposed.csv", unicodedata.normalize("NFD", CLEAN)),
        ("extra.csv", "".join(f",{line},,\n" for line in CLEAN.splitlines())),
        ("joined.csv", CLEAN.replace("A cow", "\ufeffsentence,image,label\nA cow")),
        ("no_break.csv", CLEAN.replace(" ", "\N{NO-BREAK SPACE}")),
        ("lines.jsonl", "\n".join(map(json.dumps, OBJECTS))),
        ("array.json", json.dumps(OBJECTS, indent=1)),
    ],
)
def test_a_table_as_people_save_it(tmp_path, name, content):
    corpus = read(tmp_path, content, name)
    assert corpus.task.classes == ("False", "True")
    assert [(e.id, e.sentence, e.images, e.label) for e in corpus.splits["train"]] == [
        ("1", "A dog, sitting.", ("café",), 1),
        ("2", "Two cats", ("b",), None),
        ("3", "A cow", ("c",), 0),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (CLEAN.replace('"', ""), r"\[line 2\] more cells than the header"),
        (CLEAN.replace("Two", '"Two'), "line 3: a quote is stray"),
        ('sentence\timage\n"Two\ta.jpg\n5"\tb.jpg', "run on into the next row"),
        ('image,label,sentence\na,x,"Big\nb,y,cat\nc,y,12"\n', r"line 2\] a quote seems to run on"),
        ("sentence,image,split\nA dog,a,trian", "the split 'trian' is not"),
        ("sentence,image,Image 2\nA dog,a,b", "both image and image 2"),
        (CLEAN.replace("sentence", "text"), "no column 'sentence', it has text, image, label"),
        (CLEAN.split("\n", 1)[1], "no header with a column 'sentence'"),
        (CLEAN.replace("image", "file"), "no column 'image', it has sentence, file, label"),
        (CLEAN.replace("label", "Image"), "the column image twice"),
        (CLEAN.replace("label", "image0"), "both image and image0"),
        (CLEAN.replace("b.jpg,", "b.jpg,NA"), r"\[line 3\] the label 'NA' may mean no label"),
        (CLEAN.replace("True", "cat").replace("False", "Cat"), "differ only in letter case"),
        (CLEAN.replace("b.jpg", "other/c.jpg"), "would both get the features of c"),
        (CLEAN.replace("Two", "x" * 100_000), "line 3 is longer than 100,000"),
        ("sentence,image\n", "has no rows"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        list(read(tmp_path, content).images)


@pytest.mark.parametrize("header", ["sentence", "sentence,label", "label,sentence"])
def test_prose_of_several_lines_is_not_a_stray_quote(tmp_path, header):
    review = "Good, cheap, and fast.\nStill, it broke."
    row = header.replace("sentence", f'"{review}"').replace("label", "x")
    (tmp_path / "table.csv").write_text(f"{header}\n{row}\n")
    assert [r.cells["sentence"] for r in read_table(tmp_path / "table.csv", "sentence").rows] == [
        review
    ]


def test_integers_that_pandas_wrote_as_floats(tmp_path):
    [example] = read(tmp_path, "id,sentence,image,group\n5.0,A dog.,a,7.0\n").splits["train"]
    assert (example.id, example.group) == ("5", "group 7")


LETTERS = st.characters(exclude_categories=["Cs", "Cc"], exclude_characters=",;")
CELLS = st.text(LETTERS | st.sampled_from('",;| ')) | st.text(LETTERS | st.sampled_from('"\n'))


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.sampled_from(",;\t"), st.booleans())
def test_any_cells_that_a_writer_saves_come_back(tmp_path_factory, rows, delimiter, quote_all):
    numbered = [(str(index), *row) for index, row in enumerate(rows)]
    path = tmp_path_factory.mktemp("cells") / "table.csv"
    header = ("id", "sentence", "label")
    photos.write_csv(path, [header, *numbered], delimiter=delimiter, quoting=int(quote_all))
    found = read_table(epath.Path(path), "sentence").rows
    assert [[row.cells.get(name, "") for name in header] for row in found] == [
        [cell.strip() for cell in row] for row in numbered
    ]


@given(st.binary(max_size=12), st.integers(0, len(CLEAN)))
def test_a_damaged_table_never_raises_anything_but_a_users_error(tmp_path_factory, junk, place):
    content = CLEAN.encode()
    try:
        corpus = read(tmp_path_factory.mktemp("junk"), content[:place] + junk + content[place:])
    except UserError:
        return
    assert sum(map(len, corpus.splits.values())) == 3


def test_other_column_names_and_given_splits(tmp_path, messages):
    content = "Text,Right,Left,Class,split\na,1,2,1.0,Validation\nb,3,2,0,\nc,4,5,1,TEST\n"
    columns = Columns(sentence="text", images=("Left", "Right"), label="class")
    corpus = read(tmp_path, content, columns=columns)
    assert {name: (e.images, e.label) for name, (e,) in corpus.splits.items()} == {
        "dev": (("2", "1"), 1),
        "train": (("2", "3"), 0),
        "test": (("5", "4"), 1),
    }
    assert any("rows 1 of dev share an image" in line for line in messages)


ROWS = st.tuples(st.integers(0, 40), st.integers(0, 60), st.sampled_from([None, 0, 1, 2]))


@given(st.lists(ROWS, min_size=1, max_size=40))
def test_dev_shares_nothing_with_train(rows):
    examples = [
        Example(str(index), "A dog.", (str(image),), label, str(group), str(group))
        for index, (group, image, label) in enumerate(rows)
    ]
    splits = with_dev(regrouped(examples))
    train, dev = (splits.get(name, []) for name in ("train", "dev"))
    assert len(train) + len(dev) == len(rows)
    assert not {e.images for e in train} & {e.images for e in dev}
    assert not {e.statement for e in train} & {e.statement for e in dev}
    backwards = with_dev(regrouped(examples[::-1]))
    assert backwards.get("dev", [])[::-1] == dev


def dev_ids(folder, rows):
    content = "id,sentence,image,label,group\n" + "".join(f"{','.join(row)}\n" for row in rows)
    return {example.id for example in read(folder, content).splits["dev"]}


def test_a_row_stays_on_its_side_as_labels_and_rows_are_added(tmp_path):
    rng = np.random.default_rng(0)

    def table(count, labeled):
        labels = [str(index % 7) * (index in labeled) for index in range(count)]
        return [[str(i), "A dog.", f"{i // 2}.jpg", labels[i], ""] for i in rng.permutation(count)]

    everything = dev_ids(tmp_path, table(2000, range(2000)))
    assert 0.17 < len(everything) / 2000 < 0.23
    for count, labeled in ((60, range(9)), (60, range(0, 60, 2)), (500, range(100, 400))):
        assert dev_ids(tmp_path, table(count, labeled)) == everything & set(map(str, range(count)))


def test_rows_that_join_groups_move_none_into_dev(tmp_path):
    rows = [[str(i), "A dog.", f"{i}.jpg", "a", str(i)] for i in range(200)]
    links = [[f"link {i}", "A dog.", f"{i}.jpg", "a", str(i + 1)] for i in range(0, 200, 2)]
    before, after = dev_ids(tmp_path, rows), dev_ids(tmp_path, rows + links)
    assert {id for id in after if id.isdigit()} < before


def test_a_group_that_would_overfill_dev_stays_in_train():
    for name in "abcdefghijklmnopqrst":
        examples = [Example(str(i), "", (), 0, name if i < 30 else str(i), "") for i in range(100)]
        assert name not in {example.group for example in with_dev(examples)["dev"]}


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_and_backslashes_find_their_file(tmp_path, on_disk, in_table):
    (tmp_path / "photos").mkdir()
    (tmp_path / unicodedata.normalize(on_disk, "photos/café.png")).touch()
    name = unicodedata.normalize(in_table, "photos\\café.png")
    assert resolve_path(epath.Path(tmp_path), name).exists()


def test_npz_files_and_a_tsv_of_varying_boxes_agree(tmp_path):
    features, pixels = np.arange(6.0).reshape(2, 3), np.array([[0, 0, 201, 50], [20, 10, 40, 100]])
    fractions = [[0, 0, 1, 0.5], [0.1, 0.1, 0.2, 1]]
    np.savez(tmp_path / "café.npz", features=features, boxes=pixels, width=200, height=100)
    np.savez(tmp_path / "b.jpg.npz", x=features[:1], bbox=pixels[:1], image_w=200, image_h=100)
    np.savez_compressed(tmp_path / "c.npz", features=features, boxes=fractions)
    counts = {"café": 2, "b": 1, "c": 2}
    rows = [tiny.tsv_row(f"{id}.jpg", features[:n], pixels[:n]) for id, n in counts.items()]
    (tmp_path / "features.tsv").write_text("\n".join(rows))
    for source, name in ((tmp_path, str(tmp_path)), (tmp_path / "features.tsv", "faster-rcnn")):
        corpus = read(tmp_path, CLEAN, features=source)
        assert corpus.extractor.name == name
        for image, (id, count) in zip(corpus.images, counts.items(), strict=True):
            assert image.id == id
            assert_allclose(image.features, features[:count])
            assert_allclose(image.boxes, fractions[:count], atol=1e-6)


def test_all_bad_precomputed_features_are_listed_with_their_rows(tmp_path):
    one, far = np.ones((1, 3)), [[0, 0, 300, 50]]
    np.savez(tmp_path / "café.npz", features=one, boxes=far, width=200, height=100)
    np.savez(tmp_path / "b.npz", features=one, boxes=far)
    np.savez(tmp_path / "c.npz", features=np.array([print]), boxes=far)
    message = (
        "line 2: café.npz. a box lies outside.*line 3: b.npz.*in pixels.*line 4: c.npz.*not an"
    )
    with pytest.raises(UserError, match=message):
        list(read(tmp_path, CLEAN, features=tmp_path).images)
    rows = [tiny.tsv_row("b", one, far), tiny.tsv_row("c", one, [[50, 50, 10, 10]])]
    (tmp_path / "features.tsv").write_text("\n".join(rows))
    with pytest.raises(UserError, match=r"b, for line 3.*outside.*c, for line 4.*ends before"):
        list(read(tmp_path, CLEAN).images)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"height": np.nan}, "200×nan, are not an image's size"),
        ({"height": [100, 100]}, "one number each"),
        ({"features": np.zeros((1, 3), "f4,f4")}, "not an .npz file of numbers"),
    ],
)
def test_an_npz_file_with_an_unusable_array_is_refused(tmp_path, arrays, message):
    good = {"features": np.ones((1, 3)), "boxes": [[0, 0, 50, 50]], "width": 200, "height": 100}
    np.savez(tmp_path / "b.npz", **good | arrays)
    with pytest.raises(UserError, match=message):
        list(read(tmp_path, CLEAN, features=tmp_path).images)


def test_boxes_in_a_tsv_may_be_fractions(tmp_path):
    fractions = [[0.1, 0.1, 0.9, 0.9], [0, 0.5, 0.5, 1]]
    (tmp_path / "features.tsv").write_text(tiny.tsv_row("b", np.ones((2, 3)), fractions))
    [image] = read(tmp_path, CLEAN).images
    assert_allclose(image.boxes, fractions, atol=1e-6)
