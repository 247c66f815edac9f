"""Cross-validation by group: which rows each fit is trained on."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from mixmatch_jax.heads.blocks import Indices, spread
from mixmatch_jax.scores.intervals import Sample
from mixmatch_jax.task import SINGLE, Label, Task, scores_of

# With thousands of classes, a sample of a large table's labels is scored.
_MAX_SCORES = 2**25
_MIN_LABELS = 10


class Folds:
    """Assigns rows to folds. A *fit* is one training of every head, and fit `i` omits fold `i`.

    The last fold holds the dev rows, which no fit trains on. So the last fit uses all training
    rows, and it is the one that is kept. Unlabelled rows have folds too, so that a held-out group
    is as new to a fit as a future row will be.

    Attributes:
        fits: the number of fits, which is also the number of folds.
        of_row: each row's fold.
        labeled: the labelled training rows, in the given `order`, as are the next three.
        unlabeled: if only some rows were `read`, those among them.
        train: both of those.
        dev: the labelled dev rows, less those in `leaked`.
        leaked: the labelled dev rows that share a group with a labelled training row. Every fit
            may have learned their answers, so they score none.
        held_out: the rows whose labels score the fits, the dev rows first.
        rarest: each row's class, or the rarest of its classes. It is -1 for a row without any.
        listed: False if the classes are known only from the labels, so that there may be more.
        keeps_groups: False if all the labels lie in one group, which then has to be split.
    """

    def __init__(
        self,
        order: Indices,
        labels: Sequence[Label | None],
        groups: Int[np.ndarray, " rows"],
        dev: Bool[np.ndarray, " rows"],
        task: Task,
        read: Indices | None = None,
        listed: bool = True,
    ) -> None:
        self.labels, self.groups, self.task, self.listed = labels, groups, task, listed
        self.num_classes, self.is_single = len(task.classes), task.kind == SINGLE
        self.known = np.array([label is not None for label in labels])
        known, train = self.known[order], ~dev[order]
        self.labeled, self.unlabeled = order[known & train], order[~known & train]
        self.unlabeled_share = np.mean(~self.known & ~dev)
        if read is not None:
            self.unlabeled = self.unlabeled[np.isin(self.unlabeled, read)]
        self.train = order[np.isin(order, np.append(self.labeled, self.unlabeled))]
        trained_on = np.isin(groups[order], groups[self.labeled])
        self.leaked = order[known & ~train & trained_on]
        most = _MAX_SCORES // self.num_classes
        self.dev = spread(order[known & ~train & ~trained_on], most)
        self.held_out = np.append(self.dev, spread(self.labeled, most - len(self.dev)))
        self.keeps_groups = len(np.unique(groups[self.labeled])) > 1
        self.fits = 1 + (10 if max(len(self.labeled), self.num_classes) <= 1000 else 5)
        self._scores = _score_matrix(labels, self.num_classes)
        sizes = self._scores[self.labeled].sum(0)
        self.rarest = np.array(
            [min(scores_of(each), key=sizes.item, default=-1) for each in labels]
        )

        # Assigning the groups round-robin, sorted by class, stratifies the folds.
        by_class = self.labeled[np.argsort(self.rarest[self.labeled], kind="stable")]
        rows = np.concatenate([by_class, self.unlabeled])
        units = groups[rows] if self.keeps_groups else rows
        _, first_row, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
        self.of_row = np.full(len(labels), self.fits - 1)
        self.of_row[rows] = first_row.argsort().argsort()[unit_of_row] % (self.fits - 1)

    def truth(self, rows: Indices) -> Float[np.ndarray, "rows classes"]:
        """The rows' targets, such as one-hot vectors. An unlabelled row has zeros."""
        return self._scores[rows].toarray()

    def credit(
        self, rows: Indices, probabilities: Float[np.ndarray, "rows classes"]
    ) -> Float[np.ndarray, " rows"]:
        """Each row's accuracy, from 0 to 1."""
        return self.task.credit([self.labels[row] for row in rows], self.task.decide(probabilities))

    def seen(self, rows: Indices) -> Bool[np.ndarray, "fits rows"]:
        """Whether each fit trains on each of these training rows."""
        return self.of_row[rows] != np.arange(self.fits)[:, None]

    def counts(self) -> Float[np.ndarray, "fits classes"]:
        """How many labels of each class each fit trains on."""
        return self.seen(self.labeled).astype(np.float32) @ self._scores[self.labeled]

    def sample(self, rows: Indices) -> Sample:
        return Sample(self.groups[rows], self.relevance(rows))

    def are_enough(self, rows: Indices) -> bool:
        """Whether these held-out rows are enough to give an accuracy."""
        sample = self.sample(rows)
        return sample.size >= _MIN_LABELS and sample.groups > 1

    def relevance(self, rows: Indices) -> Float[np.ndarray, " rows"]:
        """Each held-out row's weight, from 0 to 1: how well its fit stands for the last fit.

        Holding out a class's only label shows what happens to a class without labels. Such rows
        count only as far as the last fit has classes of that kind. Otherwise one label for each
        class would seem to prove that labels are useless. With several labels per row, or soft
        answers, every row has the weight 1.
        """
        if not self.is_single:
            return np.ones(len(rows))
        counts, classes = self.counts(), self.rarest[rows]
        lone = (counts[self.of_row[rows], classes] == 0) & (counts[-1, classes] > 0)
        lone_classes = len(np.unique(classes[lone]))
        return np.where(lone, min(1, np.sum(counts[-1] == 0) / max(1, lone_classes)), 1.0)

    def would_be_unknown(self, rows: Indices) -> Bool[np.ndarray, " rows"]:
        """Whether nobody would know of each row's class without its own label.

        Such rows stand for those of the classes that nobody knows of yet (Good and Turing).
        """
        if self.listed or not self.is_single:
            return np.zeros(len(rows), bool)
        known = np.flatnonzero(self.known)
        pairs = np.unique([self.rarest[known], self.groups[known]], axis=1)
        return np.bincount(pairs[0], minlength=self.num_classes)[self.rarest[rows]] == 1


def _score_matrix(labels: Sequence[Label | None], num_classes: int) -> sparse.csr_array:
    cells = [(row, *pair) for row, each in enumerate(labels) for pair in scores_of(each).items()]
    rows, classes, scores = np.reshape(cells, (-1, 3)).T
    places = rows.astype(int), classes.astype(int)
    return sparse.csr_array((scores, places), (len(labels), num_classes), np.float32)
