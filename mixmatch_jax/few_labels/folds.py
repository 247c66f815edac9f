"""Which rows each fit of a cross-validation sees."""

import numpy as np
from jaxtyping import Bool, Float, Int

from mixmatch_jax.few_labels.blocks import Indices


class Folds:
    """Fit `i` is made without the rows of fold `i`. The last fit is the one that is kept.

    Dev rows make up the last fold, and no fit trains on them. Unlabelled rows have folds too, so
    that a held-out group is as new to a fit as a future row will be.

    Attributes:
        labeled: the labelled training rows. It keeps the order given, like `unlabeled` and `dev`.
        dev: the labelled dev rows.
        keeps_groups: is False if all the labels lie in one group, which then has to be split.
    """

    def __init__(
        self,
        order: Indices,
        labels: Int[np.ndarray, " rows"],
        groups: Int[np.ndarray, " rows"],
        dev: Bool[np.ndarray, " rows"],
        num_classes: int,
    ) -> None:
        self.labels, self.groups, self.num_classes = labels, groups, num_classes
        known, train = labels[order] >= 0, ~dev[order]
        self.labeled, self.unlabeled = order[known & train], order[~known & train]
        self.dev = order[known & ~train]
        self.keeps_groups = len(np.unique(groups[self.labeled])) > 1
        self.fits = 1 + (10 if len(self.labeled) <= 1000 else 5)

        # Dealing the groups out class by class spreads each class over the folds.
        by_class = self.labeled[np.argsort(labels[self.labeled], kind="stable")]
        rows = np.concatenate([by_class, self.unlabeled])
        units = groups[rows] if self.keeps_groups else rows
        _, first_row, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
        self.of_row = np.full(len(labels), self.fits - 1)
        self.of_row[rows] = first_row.argsort().argsort()[unit_of_row] % (self.fits - 1)

    @property
    def held_out(self) -> Indices:
        """Every row whose label can score a fit."""
        return np.concatenate([self.dev, self.labeled])

    def seen(self, rows: Indices) -> Bool[np.ndarray, "fits rows"]:
        """Whether each fit trains on each of these training rows."""
        return self.of_row[rows] != np.arange(self.fits)[:, None]

    def counts(self) -> Float[np.ndarray, "fits classes"]:
        """How many labels of each class each fit trains on."""
        labels = self.labels[self.labeled]
        counts = [np.bincount(labels, seen, self.num_classes) for seen in self.seen(self.labeled)]
        return np.array(counts, np.float32)

    def relevance(self, rows: Indices) -> Float[np.ndarray, " rows"]:
        """How much each held-out label says about the last fit, from 0 to 1.

        Holding out a class's only label shows what happens to a class without labels. Such rows
        count only as far as the last fit has classes of that kind. Otherwise one label for each
        class would seem to prove that labels are useless.
        """
        counts = self.counts()
        lone = (counts[self.of_row[rows], self.labels[rows]] == 0) & (
            counts[-1, self.labels[rows]] > 0
        )
        lone_classes = len(np.unique(self.labels[rows[lone]]))
        return np.where(lone, min(1, np.sum(counts[-1] == 0) / max(1, lone_classes)), 1.0)
