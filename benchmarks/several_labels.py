"""The products' type, usage and season as one set of labels, beside a model for each of the three.

python -m benchmarks.several_labels --data=TABLES

Both are scored by their accuracy within each family of classes. Draws 0 to 99 are scored on the
test rows. Later draws are scored on the train rows whose labels were withheld.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.few_labels import FIRST_DEVELOPMENT_DRAW
from benchmarks.few_labels_tasks import Task, load_tasks
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.few_labels.learning import learn, probabilities
from mixmatch_jax.task import MULTIPLE, Label

FAMILIES = ("product type", "usage", "season")


def on_common_rows(families: Sequence[Task]) -> list[Task]:
    """Without the rows that lack a label of some family."""
    common = functools.reduce(
        np.intersect1d, (np.append(each.train.ids, each.test.ids) for each in families)
    )
    return [
        Task(
            each.name,
            each.asked,
            *(s.rows(np.isin(s.ids, common)) for s in (each.train, each.test)),
        )
        for each in families
    ]


def measure(families: Sequence[Task], count: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
    """Each family's accuracy under its own model, and under the one model of all three."""
    train = families[0].train
    labeled = train.drawn(draw, count)
    on_test = draw < FIRST_DEVELOPMENT_DRAW
    scored = [each.test if on_test else each.train.rows(~labeled) for each in families]

    def chances(task: Task, labels: Sequence[Label]) -> np.ndarray:
        known = [label if kept else None for label, kept in zip(labels, labeled, strict=True)]
        learned = learn(task.train.blocks, known, train.groups, task.asked, seed=draw)
        return probabilities(learned.weights, scored[0].blocks, task.asked)

    def accuracies(parts: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(parts, scored, strict=True)
        return np.array([np.mean(part.argmax(-1) == split.labels) for part, split in pairs])

    starts = np.cumsum([0, *(len(each.asked.classes) for each in families[:-1])])
    rows = np.stack([each.train.labels for each in families], 1) + starts
    sets = [tuple((each, 1.0) for each in row) for row in rows.tolist()]
    separate = [chances(each, each.train.labels.tolist()) for each in families]
    together = np.split(chances(_joined(families), sets), starts[1:], axis=1)
    return accuracies(separate), accuracies(together)


def _joined(families: Sequence[Task]) -> Task:
    first = families[0]
    classes = tuple(name for each in families for name in each.asked.classes)
    blocks = [
        dataclasses.replace(same[0], names=np.concatenate([block.names for block in same]))
        for same in zip(*(each.train.blocks for each in families), strict=True)
    ]
    asked = dataclasses.replace(first.asked, classes=classes, kind=MULTIPLE)
    return Task("all three", asked, dataclasses.replace(first.train, blocks=blocks), first.test)


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    tasks = load_tasks(Path(settings.data), FAMILIES, VectorCache(settings.cache), "auto")
    families = on_common_rows(list(tasks))
    print("| labels | models |", " | ".join(FAMILIES), "| mean |")
    for labels in settings.labels:
        count = len(families[0].train.ids) if labels == "all" else int(labels)
        means = 100 * np.mean([measure(families, count, int(d)) for d in settings.draws], 0)
        for name, row in zip(("three", "one"), means, strict=True):
            print(f"| {labels} | {name} |", *(f"{each:.1f} |" for each in [*row, row.mean()]))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds products.zip.", required=True)
    flags.DEFINE_string("cache", None, "A folder that keeps the towers' vectors.")
    flags.DEFINE_list("labels", ["120", "all"], "How many rows keep their labels.")
    flags.DEFINE_list("draws", list("01234"), "Which draws of the labels to average over.")
    app.run(main)
