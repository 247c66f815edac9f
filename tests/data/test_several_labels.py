"""Cells with several labels, or with several people's answers."""

import io
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.data.tables.parsing import read_entries
from mixmatch_jax.data.tables.writing import as_csv
from mixmatch_jax.errors import UserError
from mixmatch_jax.task import Task


def corpus(labels, **options):
    frame = pd.DataFrame({"sentence": "A dog.", "label": labels, "split": "dev"})
    return read_table_corpus(frame, Options(**options), None)


def named(labels, **options):
    found = corpus(labels, **options)
    return [
        e.label if e.label is None else {found.task.classes[i]: score for i, score in e.label}
        for e in found.splits["dev"]
    ]


@pytest.mark.parametrize(
    ("separator", "cell"),
    [
        (";", "red;dark sand"),
        (";", " dark  sand ;  red; "),
        (";", ";red;;dark sand;red"),
        ("; ", "red;dark sand"),
        (",", "red,\N{NO-BREAK SPACE}dark sand"),
        (" and ", "red and dark sand"),
        (r"\n", "red\ndark sand"),
        ("|", "red|NA|dark sand"),
        (";", ["red", "dark sand", None]),
        (";", np.array(["red", "dark sand"])),
        (";", {"red", "dark sand"}),
        (",", "['red', 'dark sand']"),
        (",", "['red' 'dark sand']"),
        (",", '["red","dark sand"]'),
    ],
)
def test_ways_to_type_two_labels(separator, cell):
    found = corpus([cell, "red"], label_separator=separator, missing_labels=("NA",))
    assert (found.task.classes, found.task.kind) == (("dark sand", "red"), "multiple")
    assert [each.label for each in found.splits["dev"]] == [((0, 1), (1, 1)), ((1, 1),)]


def test_none_of_the_classes_is_not_unlabelled():
    cells = ["none", "NONE;", [], "[]", "", None, "NA", "NA;NA", ";;", "1.0;2"]
    labels = named(cells, label_separator=";", missing_labels=("NA", ";;"))
    assert labels == [{}] * 4 + [None] * 5 + [{"1": 1, "2": 1}]
    assert named(["none", "[]"], label_separator=";", literal_labels=True) == [{"none": 1}, {}]


@pytest.mark.parametrize("classes", [("=a", "b c"), ("-a", "none")])
def test_predictions_read_back_as_labels(classes):
    task = Task(classes, 0, True, "multiple", ";")
    labels = [(), ((0, 1.0),), ((1, 1.0),), ((0, 1.0), (1, 1.0))]
    text = as_csv([["sentence", "label"], *(["A dog.", task.text(each)] for each in labels)])
    frame = pd.read_csv(io.StringIO(text), keep_default_na=False)
    table = read_entries(frame, Options(label_separator=";"), classes=classes)
    wanted = [tuple((classes[index], 1) for index, _ in label) for label in labels]
    assert [entry.label for entry in table.entries] == wanted


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", ";"], r"row 2\] the label ';' may mean no label.*write none"),
        (["a", "None"], "'None' may mean no label"),
        (["a;NA"], "'NA' may mean no label"),
        (["a;none"], "stands beside one"),
        (["[a; b]"], "remove its brackets"),
        ([[["a"]]], "holds a value of type list"),
        ([{"a": 1}], "give --soft_labels"),
        (["a;b", "a|b"], r"several labels in one cell: 'a\|b'"),
        (["Red;b", "red"], "letter case"),
    ],
)
def test_what_is_ambiguous_is_refused(cells, message):
    with pytest.raises(UserError, match=message):
        corpus(cells, label_separator=";")


@pytest.mark.parametrize(
    ("cells", "separator"), [(["a|b", "a"], r"\|"), ([["a", "b"], "a"], ";"), (["['a']"], ";")]
)
def test_a_list_without_the_flag_names_it(cells, separator):
    with pytest.raises(UserError, match=f"--label_separator='{separator}'"):
        corpus(cells)


def test_answers_in_one_text_need_their_separator():
    for cell, separator in (("red;pink", ";"), ("red|red", "|"), ("red, pink, red", ",")):
        with pytest.raises(UserError, match=f"give --label_separator='[{separator}]'"):
            corpus([cell, "blue"], soft_labels=True)
        assert cell in corpus([cell, "blue"], soft_labels=True, literal_labels=True).task.classes
    whole = ["1,000,000", "red, white"]
    assert list(corpus(whole, soft_labels=True).task.classes) == whole


def test_soft_answers_by_hand():
    ten = "|".join(["red"] * 4 + ["red and white"] * 3 + ["white"] * 2 + ["none"])
    cells = [ten, "red|red|white|red|red", "red|white", "red", {"red": 0.3, "white": 0}, [], ""]
    assert named(cells, label_separator="|", soft_labels=True) == [
        {"red": 1, "red and white": 0.9, "white": 0.6, "none": 0.3},
        {"red": 1, "white": pytest.approx(4 / 5 / 3)},
        {"red": 0.5, "white": 0.5},
        {"red": 1},
        {"red": 0.3},
        None,
        None,
    ]
    task = corpus([str(7 * n) for n in range(3129)], soft_labels=True).task
    assert (len(task.classes), task.kind, task.separator) == (3129, "soft", None)
    for score in (3, "high", float("inf")):
        with pytest.raises(UserError, match="not a number from 0 to 1"):
            corpus([{"red": score}], soft_labels=True)


def test_a_model_says_how_its_labels_are_read():
    def label(kind, separator, **options):
        task = Task(("a", "b", ""), 0, True, kind, separator)
        config = mock.Mock(columns=None, fields={})
        model = mock.Mock(task=task, config=config, **{"problem.return_value": None})
        frame = pd.DataFrame({"sentence": ["A dog."], "label": "a|b"})
        return open_table(frame, Options(**options), model).entries[0].label

    assert label("multiple", "|") == label("multiple", ";", label_separator="|")
    assert label("multiple", "|") == (("a", 1), ("b", 1))
    assert label("soft", None, label_separator="|") == (("a", 0.5), ("b", 0.5))
    with pytest.raises(UserError, match=r"one label per row.*leave out --label_separator"):
        label("single", None, label_separator="|")
    with pytest.raises(UserError, match="leave out --soft_labels"):
        label("multiple", "|", soft_labels=True)


def test_lists_in_files(tmp_path):
    frame = pd.DataFrame({"sentence": "A dog.", "label": [["a", "b"], [], None]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv")
    for path in tmp_path.iterdir():
        entries = read_entries(path, Options(label_separator=";")).entries
        assert [entry.label for entry in entries] == [(("a", 1), ("b", 1)), (), None], path
