"""Whether `fit` states a true accuracy, or none, when the labels come from a sorted sheet.

python -m benchmarks.lopsided_labels --data=TABLES

Each run is scored on the train rows whose labels were withheld.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.few_labels_tasks import Task, load_tasks
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.few_labels.choosing import choose_rows, uncertainty_of
from mixmatch_jax.few_labels.learned import Learned
from mixmatch_jax.few_labels.learning import learn, probabilities

PRODUCTS = ("product type", "usage", "season", "colour")
HEADER = """\
| labels from | runs | state a figure | no figure, or its interval holds | accuracy less the names' alone: mean | least |
| --- | --- | --- | --- | --- | --- |"""  # noqa: E501


def _learned(task: Task, rows: np.ndarray) -> tuple[Learned, np.ndarray]:
    """What the labels of these rows teach, and the probabilities that it gives every train row."""
    labels, train = np.full(len(task.train.labels), None), task.train
    labels[rows] = train.labels[rows].tolist()
    learned = learn(train.blocks, labels.tolist(), train.groups, task.asked)
    return learned, probabilities(learned.weights, train.blocks, task.asked)


def _suggested(task: Task, count: int, draw: int) -> np.ndarray:
    """The rows of three rounds of `suggest`, of which the first has no model."""
    labeled, blocks = np.zeros(len(task.train.labels), bool), task.train.blocks
    for turn in range(3):
        unsure = uncertainty_of(task.asked, _learned(task, labeled)[1]) if turn else None
        rows = choose_rows(blocks, count // 3, labeled=labeled, uncertainties=unsure, seed=draw)
        labeled[rows] = True
    return np.flatnonzero(labeled)


def samples(
    task: Task, tasks: Sequence[Task], count: int, draw: int
) -> Iterator[tuple[str, np.ndarray]]:
    """The ways to choose `count` rows for labelling. The other `tasks` give columns to sort by."""
    labels, random = task.train.labels, np.random.default_rng(draw)
    rows, common = random.permutation(len(labels)), np.argsort(-np.bincount(labels))[:4]
    for size, name in enumerate(("one class", "two classes"), 1):
        for classes in itertools.combinations(common, size):
            yield name, rows[np.isin(labels[rows], classes)][:count]
    for other, direction in itertools.product(tasks, (1, -1)):
        column = dict(zip(other.train.ids, other.train.labels, strict=True))
        keys = [direction * column.get(each, -1) for each in task.train.ids[rows]]
        name = f"a sheet sorted by {'label' if other is task else 'another column'}"
        yield name, rows[np.argsort(keys, kind="stable")][:count]
    for _ in range(5):
        yield "random rows", random.permutation(rows)[:count]
    yield "suggest", _suggested(task, count, draw)


def report(tasks: Sequence[Task], counts: Sequence[int], draws: Sequence[int]) -> str:
    runs = collections.defaultdict(list)
    for task in tasks:
        truth, by_names = task.train.labels, _learned(task, np.arange(0))[1].argmax(-1)
        for count, draw in itertools.product(counts, draws):
            for name, rows in samples(task, tasks, count, draw):
                learned, chances = _learned(task, rows)
                right, names_right = (
                    np.delete(each == truth, rows).mean() for each in (chances.argmax(-1), by_names)
                )
                low, high = learned.interval or (0, 1)
                outcome = learned.accuracy is not None, low <= right <= high, right - names_right
                runs[name].append(outcome)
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
    tasks = load_tasks(Path(settings.data), PRODUCTS, VectorCache(settings.cache), "auto")
    print(report(list(tasks), list(map(int, settings.labels)), list(map(int, settings.draws))))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds the tables.", required=True)
    flags.DEFINE_string("cache", None, "The folder of encoded vectors. Unset, the user's cache.")
    flags.DEFINE_list("labels", ["120"], "The numbers of labels.")
    flags.DEFINE_list("draws", ["100"], "Which random draws of labelled rows.")
    app.run(main)
