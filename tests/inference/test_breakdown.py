import json

import numpy as np
import pytest
from etils import epath
from scipy import stats

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2_splits
from mixmatch_jax.data.readers.subsets import read_parts
from mixmatch_jax.data.tables.writing import as_csv
from mixmatch_jax.errors import UserError
from mixmatch_jax.scores.intervals import Sample
from mixmatch_jax.scores.metrics import class_scores, confusion, score_parts


def test_nlvr2s_subset_and_phenomena(shared):
    folder = shared / "data/nlvr2"
    splits = read_nlvr2_splits(epath.Path(folder))
    files = [folder / "balanced_dev.json"], folder / "annotated_dev_examples.txt"
    parts = read_parts(splits["dev"], *files)
    always_true = np.array([example.label for example in splits["dev"]])  # is what that earns

    balanced = score_parts(splits["dev"], always_true, parts["subsets"])["balanced_dev"]
    labels = [json.loads(line)["label"] for line in files[0][0].read_text().splitlines()]
    assert balanced["examples"] == len(labels)
    assert balanced["accuracy"] == labels.count("True") / len(labels)

    blocks = [block.strip().split("\n") for block in files[1].read_text().split("\n\n")]
    negated = {block[0].strip() for block in blocks if "* negation" in block}
    rows = map(json.loads, (folder / "dev.json").read_text().splitlines())
    labels = [row["label"] for row in rows if row["sentence"].strip() in negated]
    negation = score_parts(splits["dev"], always_true, parts["phenomena"])["negation"]
    assert negation["sentences"] == len(negated)
    assert negation["accuracy"] == labels.count("True") / len(labels)
    with pytest.raises(UserError, match="No identifier"):
        read_parts(splits["test1"], *files)


def test_a_spreadsheet_runs_no_cell_and_numbers_stay_numbers():
    assert as_csv([["=A1", "+x", "-2+3", "@x", "-1", "dev-1"]]) == "'=A1,'+x,'-2+3,'@x,-1,dev-1\n"
    assert as_csv([["a;=1", "b\r=2"]]) == "a;'=1,\"b\n'=2\"\n"


def test_rows_that_err_together_count_as_one():
    def interval(copies):
        groups = np.arange(20).repeat(copies)
        return Sample(groups).interval(np.float64(groups >= 5))

    wilson = stats.binomtest(15, 20).proportion_ci(method="wilson")
    assert interval(1) == pytest.approx(wilson) and interval(7) == pytest.approx(wilson)


def test_one_more_error_never_raises_the_interval():
    sample, rows = Sample(np.arange(40) % 4), np.arange(40)
    lows = [sample.interval(np.float64(rows >= errors))[0] for errors in range(3)]
    assert lows == sorted(lows, reverse=True)


@pytest.mark.parametrize(("groups", "together"), [(4, 1), (12, 0.5), (60, 0)])
def test_the_interval_holds_however_much_a_groups_rows_err_together(groups, together):
    random, group = np.random.default_rng(0), np.arange(240) % groups
    held = []
    for _ in range(300):
        noise = together**0.5 * random.normal(size=groups)[group]
        noise += (1 - together) ** 0.5 * random.normal(size=240)
        low, high = Sample(group).interval(np.float64(noise < stats.norm.ppf(0.8)))
        held.append(low < 0.8 < high and (together > 0 or high - low < 0.15))
    assert np.mean(held) > 0.9


def test_the_scores_of_a_thousand_classes_stay_short():
    examples = [Example("", "", (), label, "", "") for label in range(1000)]
    answers = examples, np.arange(1000) // 2 * 2, list(map(str, range(1000)))
    assert confusion(*answers)["3"] == {"2": 1}
    assert class_scores(*answers)["macro_f1"] == pytest.approx(1 / 3)
