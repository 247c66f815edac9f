"""An error about rows keeps each row and its problem as data."""

import pickle

import pandas as pd
import pytest

import mixmatch_jax
from mixmatch_jax.errors import BadRows, Problems, UserError


def refusal(function, *arguments):
    with pytest.raises(BadRows) as caught:
        function(*arguments)
    return caught.value


def test_predict_says_which_rows_failed(fitted):
    model, good = mixmatch_jax.load(fitted / "model"), fitted / "0.png"
    error = refusal(model.predict, ["a", None, "b", None], [good, None, good, None])
    empty = "it has no sentence and no picture"
    assert error.problems == ((1, "row 1", empty), (3, "row 3", empty))
    assert str(error) == f"Cannot use the input: [row 1, row 3] {empty}."

    frame = pd.DataFrame({"Title": "a", "Photo": [b"text", good, b"more"]}, index=[7, 8, 9])
    assert [each.row for each in refusal(model.predict, frame).problems] == [0, 2]

    # These are found only as they are decoded.
    cut = good.read_bytes()[:60]
    error = refusal(model.predict, ["a"] * 4, [good, "gone.png", good, cut])
    assert [each.row for each in error.problems] == [1, 3]
    assert "cannot be used" in str(error)


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl"])
@pytest.mark.parametrize(("ids", "rows"), [(None, [2, 3]), (["a", None, "c", "d"], ["c", "d"])])
def test_fit_gives_ids_or_else_indices(form, ids, rows, tmp_path):
    table = pd.DataFrame(
        {
            "sentence": ["one", None, "three", "four"],  # a blank row is skipped, and still counts
            "label": ["x", None, "y", "x"],
            "split": ["train", None, "tarin", "deb"],
            **({"id": ids} if ids else {}),
        }
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    source = table if form == "frame" else tmp_path / f"t.{form}"
    error = refusal(mixmatch_jax.fit, source, tmp_path / "model")
    assert error.source == ("The DataFrame" if form == "frame" else str(source))
    assert [each.row for each in error.problems] == rows
    assert "'tarin'" in error.problems[0].problem and error.problems[0].place in str(error)


def test_the_data_is_whole_where_the_message_is_cut_and_survives_pickling():
    problems = Problems()
    for row in range(300):
        problems.add(f"line {row + 2}", ValueError(f"fault {row}"), row)
    error = refusal(problems.require_none, "t.csv")
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, UserError) and str(copy) == str(error)
    assert str(copy).endswith("[line 201] fault 199. And 100 more.")
    assert (copy.source, copy.problems[-1]) == ("t.csv", (299, "line 301", "fault 299"))
