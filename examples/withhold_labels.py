"""Hides the train labels of a labelled table, and fills them in later as a person would.

python examples/withhold_labels.py hide products/table.csv products/shop.csv
python examples/withhold_labels.py fill products/table.csv next.csv
"""

import sys

import pandas as pd

action, answers, path = sys.argv[1:]
labeled = pd.read_csv(answers, dtype=str, keep_default_na=False)
if action == "hide":
    table = labeled[["id", "sentence", "image", "label", "split", "group"]].copy()
    table.loc[table["split"] == "train", "label"] = ""
else:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table["label"] = table["id"].map(labeled.set_index("id")["label"])
table.to_csv(path, index=False)
