"""How many rows of unknown classes get past the review flag.

python -m benchmarks.unknown_classes --data=TABLES

Each draw removes a random quarter of the product types from the train rows and from the list of
classes, and fits on 120 labels. Draws 0 to 99 are scored on the test rows, and later ones on a
quarter of the train rows, which the model then never sees.
"""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.few_labels_report import MAIN_COUNT
from benchmarks.few_labels_tasks import (
    FIRST_DEVELOPMENT_DRAW,
    Task,
    accepted,
    load_tasks,
    probabilities,
)
from mixmatch_jax.heads.review import TARGET_ACCURACY


def measure(whole: Task, draw: int) -> list[float]:
    random = np.random.default_rng(draw)
    classes = sorted(random.permutation(whole.classes)[round(len(whole.classes) / 4) :].tolist())
    train, scored = whole.train, whole.test
    if draw >= FIRST_DEVELOPMENT_DRAW:
        is_scored = random.random(len(train)) < 0.25
        train, scored = train[~is_scored], train[is_scored]
    task = dataclasses.replace(whole, train=train[train.label.isin(classes)], classes=classes)
    model = task.fit(task.drawn(draw, MAIN_COUNT), seed=draw)
    vectors = dataclasses.replace(whole, test=scored).test_session.encoding.blocks()
    known = scored.label.isin(classes).to_numpy()
    taken = accepted(model, vectors, TARGET_ACCURACY)
    right = probabilities(model, vectors).idxmax(axis=1).to_numpy() == scored.label.to_numpy()
    return [taken[known].mean(), right[known & taken].mean(), taken[~known].mean()]


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    print("| draw | known rows accepted | their accuracy | unknown rows accepted |")
    print("|---|---|---|---|")
    for task in load_tasks(Path(settings.data), ["product type"], cache=settings.cache):
        results = {draw: measure(task, int(draw)) for draw in settings.draws}
        for draw, row in (results | {"mean": np.nanmean(list(results.values()), 0)}).items():
            print(f"| {draw} | {' | '.join(f'{each:.1%}' for each in row)} |")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds the tables.", required=True)
    flags.DEFINE_string("cache", None, "The folder of encoded vectors. Unset, the user's cache.")
    flags.DEFINE_list("draws", list(map(str, range(10))), "Which random draws.")
    app.run(main)
