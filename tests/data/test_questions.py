"""Which tables ask about their pictures, and what a cross-modal model is then asked."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from mixmatch_jax.data.features.questions import MAX_ANSWERS, asking, filled
from mixmatch_jax.data.tables.opening import listed_classes
from mixmatch_jax.errors import UserError

QUESTIONS = ["What is on the table?", "how many chairs are there", "Is it raining? "]
CLAIMS = ["The cat is under the bed.", "Two dogs play", "A man riding a horse"]
TITLES = ["Nike Men Blue T-shirt", "Leather belt", "Puma Women Running Shoes"]
WORDINGS = {kind: kind for kind in ("question", "yes or no", "statement")}


@pytest.mark.parametrize(
    ("sentences", "classes", "kind", "answers"),
    [
        (QUESTIONS, ["garbage_bin", "2"], "question", {"garbage bin": "garbage_bin", "2": "2"}),
        (QUESTIONS, ["left", "right"], "question", {"left": "left", "right": "right"}),
        (QUESTIONS, ["0", "1", "2"], "question", {"0": "0", "1": "1", "2": "2"}),
        (QUESTIONS, ["True", "False"], "yes or no", {"yes": "True", "no": "False"}),
        (QUESTIONS, [], "question", {}),
        (["How many dogs?"], ["0", "1"], "question", {"0": "0", "1": "1"}),
        (CLAIMS, ["1", "0"], "statement", {"yes": "1", "no": "0"}),
        (CLAIMS, ["Correct", "Incorrect"], "statement", {"yes": "Correct", "no": "Incorrect"}),
        (
            CLAIMS,
            ["SUPPORTS", "REFUTES", "NOT ENOUGH INFO"],
            "statement",
            {"yes": "SUPPORTS", "no": "REFUTES", "maybe": "NOT ENOUGH INFO"},
        ),
        (CLAIMS, ["A", "B"], "statement", {"yes": "", "no": "", "maybe": ""}),
        (TITLES, ["match", "no_match"], "statement", {"yes": "match", "no": "no_match"}),
    ],
)
def test_questions_and_statements_are_recognised(sentences, classes, kind, answers):
    found = asking(sentences, classes)
    assert (found.evident, found.worded(WORDINGS).prompt) == (True, kind)
    assert dict(found.answers) == answers


@pytest.mark.parametrize(
    ("sentences", "classes"),
    [
        (TITLES, ["shoes", "belts"]),
        (TITLES, ["yes", "no"]),
        (TITLES, ["A", "B"]),
        (CLAIMS, ["indoors", "outdoors"]),
        (CLAIMS, ["positive", "neutral", "negative"]),
        ([*TITLES, "Who Moved My Cheese?"], ["business", "fiction"]),
        (["Что на столе?"], ["книга", "чашка"]),
        ([""], ["match", "mismatch"]),
    ],
)
def test_categories_ask_nothing(sentences, classes):
    assert not asking(sentences, classes).evident


def test_the_real_tables_are_told_apart(shared):
    found, folder = {}, shared / "data/tables"
    for name in ("products", "rooms", "radiology", "entailment", "spatial"):
        with zipfile.ZipFile(folder / f"{name}.zip") as archive:
            found[name] = pd.read_csv(archive.open(f"{name}/table.csv"), dtype=str)
    with np.load(folder / "books.npz") as books:
        found["books"] = pd.DataFrame({name: books[name] for name in ("sentence", "label")})
    asked = {name: asking(list(t.sentence), sorted(set(t.label))) for name, t in found.items()}
    assert {name: each.kind for name, each in asked.items() if each.evident} == {
        "rooms": "question",
        "radiology": "yes or no",
        "entailment": "statement",
        "spatial": "statement",
    }


def test_only_the_first_classes_are_scored():
    classes = [f"thing {number}" for number in range(MAX_ANSWERS + 5, 0, -1)]
    assert {name for _, name in asking(QUESTIONS, classes).answers} == set(classes[:MAX_ANSWERS])


@pytest.mark.parametrize(
    ("prompt", "sentence", "wanted"),
    [
        ("Is it so that {sentence}?", "it rains.", "Is it so that it rains?"),
        ('Caption: "{}" Does it fit?', "{0} \\1 {x}.", 'Caption: "{0} \\1 {x}." Does it fit?'),
        ("What colour is it?", "A belt.", "A belt. What colour is it?"),
        ("What colour is it?", "", "What colour is it?"),
        (None, "", "What is this?"),
    ],
)
def test_a_prompt_words_the_question(prompt, sentence, wanted):
    found = asking([sentence], ["red", "blue"], prompt)
    assert found.evident == bool(prompt)
    assert filled(found.worded(WORDINGS).prompt, sentence) == wanted


def test_a_prompt_that_cannot_be_filled_is_refused():
    with pytest.raises(UserError, match=r"has \{title\}; only \{sentence\}"):
        asking(TITLES, [], "Is it {title}?")
    with pytest.raises(UserError, match="the table has no sentences"):
        asking([""], [], "Is it {sentence}?")


def test_a_class_may_be_described(tmp_path):
    (tmp_path / "classes.txt").write_text(
        'A = a cracked  tile\r\n1.0\tgood\n\n"B = x, y"\na=b\nA = a cracked tile\n'
    )
    wanted = {"A": "a cracked tile", "1": "good", "B": "x, y", "a=b": "a=b"}
    assert listed_classes(tmp_path / "classes.txt") == listed_classes(wanted) == wanted
    assert listed_classes({"cat": 0, "x = 1": 1}) == {"cat": "cat", "x = 1": "x = 1"}
    for lines, message in ((["A = x", "A = y"], "in two ways"), ([" = x"], "without a label")):
        with pytest.raises(UserError, match=message):
            listed_classes(lines)


def test_described_verdicts_stay_verdicts_and_described_codes_do_not():
    words = ["it fits the picture", "it does not"]
    assert asking(CLAIMS, words, None, ["True", "False"]).answers == [
        ("no", words[1]),
        ("yes", words[0]),
    ]
    assert not asking(CLAIMS, ["cat", "dog"], None, ["0", "1"]).evident


def test_a_row_without_a_sentence_is_asked_the_bare_prompt():
    prompt = asking(TITLES, ["red", "blue"], "What colour is it?").prompt
    assert (filled(prompt, ""), filled("Is it {sentence}?", "")) == ("What colour is it?", "")
