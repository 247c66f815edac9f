"""Plays the person who labels a table, by copying from a fully labelled one.

python examples/withhold_labels.py hide table.csv shop.csv       # without the train labels
python examples/withhold_labels.py fill table.csv next.csv       # fills in suggest's table
python examples/withhold_labels.py classes table.csv classes.txt
"""

import sys

import pandas as pd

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
