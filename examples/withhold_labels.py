"""Simulates labelling by hand, to try `suggest` and `fit` on a table that has all its labels.

The first file is a fully labelled table, which is only read. The second is written:

    python examples/withhold_labels.py hide table.csv shop.csv        # a copy without train labels
    python examples/withhold_labels.py fill table.csv next.csv        # labels the suggested rows
    python examples/withhold_labels.py classes table.csv classes.txt  # lists the class names
"""

import sys

import pandas as pd

if len(sys.argv) != 4:
    sys.exit(__doc__)
action, answers, path = sys.argv[1:]
labeled = pd.read_csv(answers, dtype=str, keep_default_na=False)
train = labeled["split"] == "train"
if action == "hide":
    table = labeled[["id", "sentence", "image", "label", "split"]]
    table.assign(label=table["label"].mask(train, "")).to_csv(path, index=False)
elif action == "fill":
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table.assign(label=table["id"].map(labeled.set_index("id")["label"])).to_csv(path, index=False)
elif action == "classes":
    labeled["label"][train].drop_duplicates().to_csv(path, index=False, header=False)
else:
    sys.exit(__doc__)
