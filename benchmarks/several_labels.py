"""The products' type, usage and season as one set of labels, beside a model for each of the three.

python -m benchmarks.several_labels --data=TABLES

Both are scored by their accuracy within each family of classes. Draws 0 to 99 are scored on the
test rows. Later draws are scored on the train rows whose labels were withheld.
"""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

from benchmarks.few_labels_tasks import Task, load_tasks, probabilities
from mixmatch_jax import Classifier

FAMILIES = ["label", "usage", "season"]


def task_of(products: Task, columns: list[str]) -> Task:
    """The task of the labels in these columns, on the rows that have a label of every family."""

    def rows(split: pd.DataFrame) -> pd.DataFrame:
        whole = split[(split[FAMILIES] != "").all(axis=1)]
        return whole.assign(label=whole[columns].agg(";".join, axis=1))

    train, test = rows(products.train), rows(products.test)
    classes = sorted(set(";".join([*train.label, *test.label]).split(";")))
    separator = {"label_separator": ";"} if len(columns) > 1 else {}
    return Task(" and ".join(columns), train, test, classes, products.settings | separator)


def measure(families: list[Task], together: Task, count: int, draw: int) -> list[list[float]]:
    """Each family's accuracy under its own model, and under the one model of all three."""
    labeled = together.drawn(draw, count)

    def accuracy(family: Task, model: Classifier) -> float:
        rows, blocks = family.scored(draw, labeled)
        guesses = probabilities(model, blocks)[family.classes].idxmax(axis=1)
        return np.mean(guesses.to_numpy() == rows.label.to_numpy())

    one = together.fit(labeled, seed=draw)
    separate = [accuracy(each, each.fit(labeled, seed=draw)) for each in families]
    return [separate, [accuracy(each, one) for each in families]]


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    for products in load_tasks(Path(settings.data), ["product type"], cache=settings.cache):
        families = [task_of(products, [column]) for column in FAMILIES]
        together = task_of(products, FAMILIES)
        print("| labels | models | product type | usage | season | mean |")
        for labels in settings.labels:
            count = len(together.train) if labels == "all" else int(labels)
            runs = [measure(families, together, count, int(draw)) for draw in settings.draws]
            for name, row in zip(("three", "one"), 100 * np.mean(runs, 0), strict=True):
                print(f"| {labels} | {name} |", *(f"{each:.1f} |" for each in [*row, row.mean()]))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds products.zip.", required=True)
    flags.DEFINE_string("cache", None, "A folder that keeps the towers' vectors.")
    flags.DEFINE_list("labels", ["120", "all"], "How many rows keep their labels.")
    flags.DEFINE_list("draws", list("01234"), "Which draws of the labels to average over.")
    app.run(main)
