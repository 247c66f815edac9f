"""Whether `fit` states a true accuracy, or none, when the labels come from a sorted sheet.

python -m benchmarks.lopsided_labels --data=TABLES

Each run is scored on the train rows whose labels were withheld.
"""

import collections
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

from benchmarks.few_labels_tasks import Task, load_tasks, probabilities
from mixmatch_jax import Classifier
from mixmatch_jax.weights.saved_model import FIT_RECORD

PRODUCTS = ("product type", "usage", "season", "colour")
HEADER = """\
| labels from | runs | state a figure | no figure, or its interval holds | accuracy less the names' alone: mean | least |
| --- | --- | --- | --- | --- | --- |"""  # noqa: E501


def samples(task: Task, count: int, draw: int) -> Iterator[tuple[str, np.ndarray]]:
    """The ways to choose `count` rows for labelling, each as whether a row is chosen."""
    table = task.train.sample(frac=1, random_state=draw)

    def top(rows: pd.DataFrame) -> np.ndarray:
        return task.train.id.isin(rows.id[:count]).to_numpy()

    for size, name in enumerate(("one class", "two classes"), 1):
        for classes in itertools.combinations(table.label.value_counts().index[:4], size):
            yield name, top(table[table.label.isin(classes)])
    for other, ascending in itertools.product(PRODUCTS, (True, False)):
        name = f"a sheet sorted by {'label' if other == task.name else 'another column'}"
        yield name, top(table.sort_values(other, ascending=ascending, kind="stable"))
    for offset in range(5):
        yield "random rows", task.drawn(5 * draw + offset, count)
    yield "suggest", task.suggested(draw, count)


def report(tasks: Iterable[Task], counts: Sequence[int], draws: Sequence[int]) -> str:
    runs = collections.defaultdict(list)
    for task in tasks:

        def is_right(model: Classifier, task: Task = task) -> np.ndarray:
            guesses = probabilities(model, task.session.encoding.blocks()).idxmax(axis=1)
            return guesses.to_numpy() == task.train.label.to_numpy()

        by_names = is_right(task.fit(np.zeros(len(task.train), bool)))
        for count, draw in itertools.product(counts, draws):
            for name, labeled in samples(task, count, draw):
                model = task.fit(labeled)
                right, names_right = is_right(model)[~labeled].mean(), by_names[~labeled].mean()
                interval = model.saved.records[FIT_RECORD]["interval"]
                low, high = interval or (0, 1)
                runs[name].append((bool(interval), low <= right <= high, right - names_right))
    lines = [HEADER]
    for name, outcomes in runs.items():
        stated, true, gain = np.transpose(outcomes)
        lines.append(
            f"| {name} | {len(outcomes)} | {stated.mean():.0%} | {true.mean():.0%} "
            f"| {100 * gain.mean():+.1f} | {100 * gain.min():+.1f} |"
        )
    return "\n".join(lines)


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    tasks = load_tasks(Path(settings.data), PRODUCTS, cache=settings.cache)
    print(report(tasks, list(map(int, settings.labels)), list(map(int, settings.draws))))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds the tables.", required=True)
    flags.DEFINE_string("cache", None, "The folder of encoded vectors. Unset, the user's cache.")
    flags.DEFINE_list("labels", ["120"], "The numbers of labels.")
    flags.DEFINE_list("draws", ["100"], "Which random draws of labelled rows.")
    app.run(main)
