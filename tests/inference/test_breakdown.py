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
from mixmatch_jax.inference.breakdown import accuracy_interval, class_scores, confusion, score_parts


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
        examples = [Example("", "", (), 0, str(n), "") for n in range(20) for _ in range(copies)]
        return accuracy_interval(examples, np.repeat(np.arange(20) >= 5, copies).astype(float))

    wilson = stats.binomtest(15, 20).proportion_ci(method="wilson")
    assert interval(1) == pytest.approx(wilson) and interval(7) == pytest.approx(wilson)


def test_the_scores_of_a_thousand_classes_stay_short():
    examples = [Example("", "", (), label, "", "") for label in range(1000)]
    answers = examples, np.arange(1000) // 2 * 2, list(map(str, range(1000)))
    assert confusion(*answers)["3"] == {"2": 1}
    assert class_scores(*answers)["macro_f1"] == pytest.approx(1 / 3)
