"""Which label cells are classes, and which are refused as ambiguous."""

import numpy as np
import pandas as pd
import pytest

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.tables.parsing import read_entries
from mixmatch_jax.errors import UserError


def classes(labels, **options):
    frame, options = pd.DataFrame({"sentence": "A dog.", "label": labels}), Options(**options)
    return read_table_corpus(frame, options, None).task.classes


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [
        (["1", "1.00", "+1", "1.", "1.000000000000000000e+00", "2"], ["1", "2"]),
        (["2.50", ".5", "5.0e-01", "-0.0", "0", "100", "100.0"], ["0", "0.5", "100", "2.50"]),
        (["-1", "1", "−1.0"], ["-1", "1"]),
        (["-2", "-1", "0", "1"], ["-1", "-2", "0", "1"]),
        (["007", "010", "1E5"], ["007", "010", "1E5"]),
        (["red  car", "red\N{NO-BREAK SPACE}car", "TRUE", "true"], ["True", "red car"]),
        (["０", "0", "cat\u200b", "cat"], ["0", "cat"]),
        (["'=blue", "=blue", "'tis"], ["'tis", "=blue"]),
    ],
)
def test_spellings_of_one_class(labels, wanted):
    assert list(classes(labels)) == wanted


@pytest.mark.parametrize("mark", ["-1", "-1.0", "-100", "-999", "NA", "None", "#REF!", "?", "--"])
def test_a_mark_for_no_label_needs_a_flag(mark):
    labels = ["0", "1", mark]
    with pytest.raises(
        UserError, match=r"row 3\] .* may mean no label.*--missing_labels=.*--literal"
    ):
        classes(labels)
    assert classes(labels, missing_labels=(mark,)) == ("0", "1")
    assert len(classes(labels, literal_labels=True)) == 3


def test_a_models_own_class_is_not_ambiguous():
    frame = pd.DataFrame({"sentence": "A dog.", "label": [-1, 0]})
    table = read_entries(frame, Options(), classes=("-1", "0", "1"))
    assert [(entry.label, entry.problem) for entry in table.entries] == [("-1", None), ("0", None)]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["red, green", "green, red", "red"], "several labels in one cell: 'green, red', 'red, g"),
        (["red,green", "green", "blue"], "several labels"),
        (["a,b", "b,c", "a,c"], "several labels"),
        (["cat;dog", "cat", "bird"], "several labels"),
        (["cat|dog", "bird|cat"], "several labels"),
        (["cat\ndog", "dog"], "several labels"),
        (["cat/dog", "cat", "dog"], "several labels"),
        (["cat & dog", "dog & cat"], "several labels"),
        (["1 2", "1 3", "2 3", "1", "2", "3"], "several labels"),
        (["['cat', 'dog']", "cat"], "a list or an object"),
        ([0.13, 2.71, 3.14, 9.81], "measurements"),
        (["0,13", "2,71", "3,14"], "measurements"),
        (np.arange(300) % 100 / 10, "measurements"),
        (np.arange(30) * 137, "measurements"),
        (["Men's", "Men’s"], "how they are typed"),
        (["red", "<b>red</b>&nbsp;"], "how they are typed"),
        (["red", "**red**"], "how they are typed"),
        (["red", "\x1b[32mred\x1b[0m"], "how they are typed"),
        (["7", "007", "8"], "'007' and '7'"),
    ],
)
def test_what_is_not_one_class_is_refused_unless_it_is_meant(labels, message):
    with pytest.raises(UserError, match=message):
        classes(labels)
    assert len(classes(labels, literal_labels=True)) == len(set(labels))


@pytest.mark.parametrize(
    "names",
    [
        ["Mind, Body & Spirit", "Science Fiction, Fantasy & Horror", "Science & Geography"],
        ["Health", "Health, Mind & Body", "Food & Drink", "Drink"],
        ["Paris, France", "Lyon, France", "Paris, Texas"],
        ["Shirts, men", "Shirts, women", "Shoes, men", "Shoes, women"],
        ["Apparel|Shoes", "Apparel|Shirts", "Home|Shoes"],
        [
            "TV/Video",
            "Audio/Video",
            "AC/DC",
            "C++",
            "C",
            "A+",
            "A",
            "A*",
            "A-",
            "*",
            "**",
            "<b>",
            "<i>",
        ],
        ["Black", "White", "Black & White", "Navy", "Blue", "Navy Blue"],
        ["1.5", "2", "2.5", "3"],
        [str(number) for number in range(31)],
    ],
)
def test_ordinary_names_are_classes(names):
    assert classes(names) == tuple(sorted(names))


def test_real_labels_are_classes(shared):
    labels = np.load(shared / "data/tables/books.npz")["label"]
    assert len(classes(labels)) == 28


def test_the_summary_counts_classes_and_names_those_that_train_lacks(messages):
    frame = pd.DataFrame({"sentence": "A dog.", "label": ["a", "b, c", "b, c", None, "d"]})
    frame["split"] = ["train", "", "", "", "dev"]
    read_table_corpus(frame, Options(), None)
    assert "5 rows, 4 labelled, in 3 classes: 'b, c' 2, 'a' 1, 'd' 1." in messages[1]
    assert messages[2].startswith("dev has classes that train has no label of: 'd'.")
