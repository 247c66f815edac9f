import json

import numpy as np
import pytest
from etils import epath

from mixmatch_jax.data.readers.nlvr2 import read_nlvr2_splits
from mixmatch_jax.data.readers.subsets import read_parts
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.breakdown import score_parts
from mixmatch_jax.inference.csv_output import as_csv


def test_nlvr2s_subset_and_phenomena(shared):
    folder = shared / "data/nlvr2"
    splits = read_nlvr2_splits(epath.Path(folder))
    files = [folder / "balanced_dev.json"], folder / "annotated_dev_examples.txt"
    parts = read_parts(splits["dev"], *files)
    always_true = np.ones(len(splits["dev"]), int)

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
