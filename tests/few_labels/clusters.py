"""Generated tables of vectors, in which the classes may or may not be the clusters."""

from typing import NamedTuple

import numpy as np

from mixmatch_jax.heads.blocks import Block, FeatureSpace
from mixmatch_jax.heads.learning import learn
from mixmatch_jax.heads.linear import to_probabilities
from mixmatch_jax.models import two_towers
from mixmatch_jax.task import Task

CLASSES, ROWS, WIDTH = 4, 600, 48


def task_of(classes=CLASSES, kind="single"):
    return Task(tuple(map(str, range(classes))), 1, True, kind)


def as_labels(numbers):
    return [None if number < 0 else number for number in np.asarray(numbers).tolist()]


def probabilities(weights, blocks, task):
    """What a saved model would predict, in NumPy, which spares a compilation for each test."""
    vectors = FeatureSpace(blocks, weights[two_towers.CENTER])[np.arange(len(blocks[0].vectors))]
    logits = vectors @ (two_towers.SCALE * weights["head/kernel"]) + weights["head/bias"]
    return to_probabilities(task, logits)


class Table(NamedTuple):
    blocks: list
    truth: np.ndarray

    def rows(self, rows):
        blocks = [Block(each.kind, each.vectors[rows], each.names) for each in self.blocks]
        return Table(blocks, self.truth[rows])

    def labels(self, count):
        return np.where(np.arange(len(self.truth)) < count, self.truth, -1)

    def learn(self, labels, groups=None, classes=CLASSES, **settings):
        labels = self.labels(labels) if isinstance(labels, int) else labels
        groups = np.arange(len(labels)) if groups is None else groups
        return learn(self.blocks, as_labels(labels), groups, task_of(classes), **settings)

    def accuracy(self, learned):
        return np.mean(self.probabilities(learned).argmax(-1) == self.truth)

    def probabilities(self, learned):
        return probabilities(learned.weights, self.blocks, task_of())


def clusters(seed=0, apart=(0.35, 0.35), name_noise=None, distraction=0.0):
    """A train and a test table with a picture and a text block. Rows take the classes in turn.

    `apart` sets the classes apart in each block, and `distraction` adds clusters of other rows.
    """
    random = np.random.default_rng(seed)
    truth = np.arange(4 * ROWS) % CLASSES
    other = random.integers(CLASSES, size=len(truth))
    blocks = []
    for kind, distance in zip(("picture", "text"), apart, strict=True):
        means, other_means, errors = random.normal(size=(3, CLASSES, WIDTH))
        vectors = distance * means[truth] + distraction * other_means[other]
        vectors += 0.5 + random.normal(size=vectors.shape)
        names = None if name_noise is None else np.float32(means + name_noise * errors)
        blocks.append(Block(kind, np.float32(vectors), names))
    table = Table(blocks, truth)
    return table.rows(slice(ROWS)), table.rows(slice(ROWS, None))
