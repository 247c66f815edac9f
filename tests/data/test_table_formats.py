"""DataFrames, Parquet files and workbooks give what a CSV file of the same table gives."""

import datetime
import pathlib

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.sentences import read_pairs, read_sentences
from mixmatch_jax.data.tables.parsing import read_entries
from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime.folders import as_path


def saved(frame, folder, form):
    if form == "frame":
        return frame
    path = folder / f"table.{form}"
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    writers[form](path, index=False)
    return path


def rows(source, *fields, **options):
    entries = read_entries(source, Options(**options)).entries
    return [tuple(getattr(entry, field) for field in fields) for entry in entries]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("form", ["csv", "frame", "parquet", "xlsx"])
def test_every_form_gives_the_same_rows(tmp_path, form):
    frame = pd.DataFrame(
        {
            "ID": ["007", "8", "9"],
            "Sentence": ["NA", " Two cats ", None],
            "image": ["a.jpg", None, "c.jpg"],
            "label": [1.0, np.nan, 0.0],
            "group": pd.to_datetime(["2026-01-02", None, "2026-03-04"]),
            "split": pd.Categorical(["Test", None, "val"]),
        }
    )
    fields = ("id", "sentence", "images", "label", "group", "split", "problem")
    assert rows(saved(frame, tmp_path, form), *fields) == [
        ("007", "NA", ("a.jpg",), "1", "2026-01-02", "test", None),
        ("8", "Two cats", ("",), None, None, "train", None),
        ("9", "", ("c.jpg",), "0", "2026-03-04", "dev", None),
    ]


@pytest.mark.parametrize("form", ["frame", "parquet"])
@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        (pd.array([True, pd.NA, False], "boolean"), ["True", None, "False"]),
        (pd.array([2**60 + 1, pd.NA, 0], "Int64"), [str(2**60 + 1), None, "0"]),
        (np.array([0.1, np.nan, 3], "f4"), ["0.1", None, "3"]),
        ([datetime.date(2026, 1, 2), None, None], ["2026-01-02", None, None]),
    ],
)
def test_typed_cells_keep_their_value(tmp_path, form, values, wanted):
    source = saved(pd.DataFrame({"sentence": "A dog.", "group": values}), tmp_path, form)
    assert [group for (group,) in rows(source, "group")] == wanted


def test_a_frames_named_index_paths_and_unused_columns():
    paths = [pathlib.Path("photos/a.jpg"), pathlib.Path("b.jpg")]
    frame = pd.DataFrame({"id": [5.0, 6.0], "image": paths, 0: [np.zeros(3), b"bytes"]})
    assert rows(frame.set_index("id"), "id", "images", "problem") == [
        ("5", ("photos/a.jpg",), None),
        ("6", ("b.jpg",), None),
    ]


@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [
        ("label", b"cat", "'label' holds a value of type bytes"),
        ("image", {"url": "a.png"}, "'image' holds a value of type dict"),
        ("label", ["cat", "dog"], "'label' holds a list"),
        ("id", 2.0**60, "last digits are lost"),
    ],
)
def test_a_cell_that_is_not_text_is_its_rows_problem(tmp_path, column, value, problem):
    source = saved(pd.DataFrame({"sentence": ["A dog."], column: [value]}), tmp_path, "parquet")
    assert problem in next(filter(None, rows(source, "problem", "gap")[0]))


def test_a_workbook_as_people_make_it(tmp_path):
    table = [["Our dogs"], [], ["id", "sentence", "label"], [7, "a", True], [8, "b"], [9, "c", 1]]
    book = workbook(path := tmp_path / "table.xlsx", notes=[["Fill in the labels."]], dogs=table)
    book["dogs"]["A4"].number_format = "000"
    book["dogs"].merge_cells("C4:C5")
    book["dogs"].append([10, "d", "#N/A"])
    book["dogs"].append([11, "e", "=C4"])
    book.save(path)
    found = rows(path, "place", "id", "label", "problem")
    assert [row[:3] for row in found[:3]] == [
        ("row 4", "007", "True"),
        ("row 5", "8", "True"),
        ("row 6", "9", "1"),
    ]
    assert "'#N/A' may mean no label" in found[3][3]
    assert "a formula without its result" in found[4][3]
    workbook(path, train=table, test=table)
    with pytest.raises(UserError, match="each of the sheets 'train', 'test'"):
        rows(path)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [("xlsx", "not an Excel workbook"), ("parquet", "not a Parquet"), ("xls", "save it as .xlsx")],
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, suffix, message):
    (tmp_path / f"table.{suffix}").write_text("sentence\nA dog.\n")
    with pytest.raises(UserError, match=message):
        rows(tmp_path / f"table.{suffix}")


@pytest.mark.parametrize("form", ["parquet", "xlsx"])
def test_sentences_and_pairs_come_in_every_form_too(tmp_path, form):
    frame = pd.DataFrame({"start": ["a", "b"], "end": ["c", "d"], "sentence": ["e", "e"]})
    path = as_path(saved(frame, tmp_path, form))
    assert read_pairs(path) == [("a", "c"), ("b", "d")]
    assert read_sentences(path) == ["e"]


@pytest.mark.parametrize(
    ("columns", "kind", "other"),
    [
        ({"title": ["Mug", "Mug"], "image": ["a.jpg", "b.jpg"]}, "sentence", "title"),
        ({"satz": ["Ein Hund", "Ein Hund"], "image": ["a.jpg", "b.jpg"]}, "sentence", "satz"),
        ({"句子": ["一只狗", "两只猫"], "image": ["a.jpg", "b.jpg"]}, "sentence", "句子"),
        ({"sentence": ["A dog", "A cat"], "photo": ["1", "2"]}, "image", "photo"),
        ({"sentence": ["A dog", "A cat"], "bild": ["a.JPG", "b.png"]}, "image", "bild"),
    ],
)
def test_a_misnamed_column_is_not_taken_for_none(columns, kind, other):
    frame = pd.DataFrame(columns | {"label": ["x", "y"]})
    with pytest.raises(UserError, match=f"--{kind}_column={other}, or give --{kind}_column= if"):
        rows(frame)

    def found(name):
        given = Columns(sentence=name) if kind == "sentence" else Columns(images=(name,))
        columns = read_entries(frame, Options(columns=given)).columns
        return {columns.sentence, *columns.images}

    assert other in found(other) and other not in found("")


def test_columns_of_other_things_do_not_count_as_misnamed():
    others = {"price": [1.5, 2, 3, 4], "season": ["fall"] * 4, "sku": ["AB1", "AB2", "AB3", "AB4"]}
    for kind in ("sentence", "image"):
        assert len(rows(pd.DataFrame({kind: ["a.jpg"] * 4} | others))) == 4


def test_a_column_may_also_be_the_id_or_group_but_a_label_is_only_that():
    frame = pd.DataFrame({"sentence": ["A dog"], "image": ["a.jpg"], "group": ["pets"]})
    fields = ("id", "images", "label", "group")
    both = Columns(id="image", group="image")
    assert rows(frame, *fields, columns=both) == [("a.jpg", ("a.jpg",), None, "a.jpg")]
    assert rows(frame, *fields, columns=Columns(label="group")) == [("1", ("a.jpg",), "pets", None)]
    with pytest.raises(UserError, match="both an input and the label"):
        rows(frame, columns=Columns(label="image"))


def test_a_models_columns_are_remembered_unless_flags_name_others():
    frame = pd.DataFrame({"title": ["A dog"], "text": ["A cat"], "photo": ["a.jpg"]})
    remembered = {"sentence": "title", "images": [], "label": "kind", "id": None}
    [entry] = read_entries(frame, Options(), remembered=remembered).entries
    assert (entry.sentence, entry.images, entry.label) == ("A dog", (), None)
    options = Options(columns=Columns(sentence="text"))
    assert read_entries(frame, options, remembered=remembered).entries[0].sentence == "A cat"


def test_our_own_csv_comes_back_with_only_ids_and_labels(tmp_path):
    (tmp_path / "next.csv").write_text("id;reason;label\n'-a;The model is unsure;'=blue\n2;Rare;\n")
    (tmp_path / "first.csv").write_text("id,sentence\n-a,a dog\n2,a cat\n")
    first = read_entries(tmp_path / "first.csv", Options())
    entries = read_entries(tmp_path / "next.csv", Options(), adds_labels_to=first).entries
    assert [(e.id, e.label, e.problem) for e in entries] == [
        ("-a", "=blue", None),
        ("2", None, None),
    ]
