"""Which predictions a person should review: the unsure ones, and those of unfamiliar rows."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from mixmatch_jax.errors import require
from mixmatch_jax.heads.blending import Blend
from mixmatch_jax.heads.blocks import Indices, spread
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import small_solves
from mixmatch_jax.task import SINGLE, Task

TARGET_ACCURACY = 0.95
_KEPT_ROWS, _NEIGHBOURS, _THRESHOLDS = 1024, 3, 100
# The fractions of the table's own rows that count as unfamiliar: by distance and logit together,
# and by distance alone, since a strange row can have a high logit by accident.
_UNUSUAL, _FAR = 0.12, 0.02
# The model's own confidence counts as much as this many labels, and a threshold needs as many more.
_PRIOR_ROWS = 10

Probabilities = Float[np.ndarray, "rows classes"]
Features = Float[np.ndarray, "rows width"]


def require_target(target_accuracy: float) -> None:
    require(
        0 <= target_accuracy <= 1,
        f"--target_accuracy is {target_accuracy}; use a fraction from 0 to 1, such as 0.95.",
    )


@dataclasses.dataclass(frozen=True)
class Review:
    """What `fit` keeps of its table and its held-out labels, to flag predictions by.

    Attributes:
        rows: the features of a sample of the table.
        scale: multiplies features before their distance is taken, so that blocks count fairly.
        limits: linear limits on a row's `_signs`, each as its two weights and its upper bound.
        curve: rising thresholds of confidence, each with the share of the table that it accepts
            and the accuracy to expect of that share. It is empty if the labels do not tell.
    """

    rows: Float[np.ndarray, "kept width"]
    scale: Float[np.ndarray, " width"]
    limits: Float[np.ndarray, "limits 3"]
    curve: Float[np.ndarray, "thresholds 3"]

    @classmethod
    def of(cls, final: Blend, folds: Folds, scored: Indices) -> Self:
        """`scored` are the held-out rows that stand for the table, if there are enough."""
        space, task, kept = final.space, folds.task, spread(folds.train, _KEPT_ROWS)
        features, probabilities = space[kept], final.held_out(folds, kept)
        scale = np.sqrt(space.per_column(space.block_weights))
        review = cls(features.astype(np.float16), scale, np.zeros((0, 3)), np.zeros((0, 3)))
        if not len(scored):
            return review
        # A new row has no neighbours of its own group, such as other questions about its picture.
        groups = folds.groups if folds.keeps_groups else np.arange(len(folds.groups))
        signs = review._signs(task, probabilities, features, groups[kept, None] == groups[kept])
        weights = np.array([1 / (signs.std(0) + 1e-3), [1, 0]])
        bounds = np.quantile(signs @ weights.T, [1 - _UNUSUAL, 1 - _FAR], 0).diagonal()
        bounds = bounds + 1e-3 * weights.sum(1)  # rounding must not flag the copies of a row
        review = dataclasses.replace(review, limits=np.column_stack([weights, bounds]))

        def confidence(rows: Indices, probabilities: Probabilities) -> np.ndarray:
            same_group = groups[rows, None] == groups[kept]
            unfamiliar = review._are_unfamiliar(task, probabilities, space[rows], same_group)
            return np.where(unfamiliar, -1, task.confidence(probabilities))

        of_scored = final.held_out(folds, scored)
        curve = acceptance_curve(
            confidence(kept, probabilities),
            confidence(scored, of_scored),
            folds.credit(scored, of_scored),
            folds.relevance(scored),
        )
        # Rows of classes that have no label yet are in the table, and so do not look unfamiliar.
        curve[:, 2] *= 1 - folds.would_be_unknown(scored).mean() / 2
        return dataclasses.replace(review, curve=curve)

    def arrays(self) -> Mapping[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    def point(self, target_accuracy: float) -> Float[np.ndarray, " 3"] | None:
        """The point of the `curve` that accepts the most rows at this accuracy, if any does."""
        return next(iter(self.curve[self.curve[:, 2] >= target_accuracy]), None)

    def flags(
        self, task: Task, probabilities: Probabilities, features: Features, target_accuracy: float
    ) -> Bool[np.ndarray, " rows"]:
        if (point := self.point(target_accuracy)) is None:
            return np.ones(len(features), bool)
        unsure = task.confidence(probabilities) < point[0]
        return unsure | self._are_unfamiliar(task, probabilities, features)

    def _are_unfamiliar(self, *rows: Any) -> Bool[np.ndarray, " rows"]:
        return (self._signs(*rows) @ self.limits[:, :2].T > self.limits[:, 2]).any(1)

    @functools.cached_property
    def _points(self) -> tuple[Features, Float[np.ndarray, " kept"]]:
        points = self.rows * self.scale
        return points, np.square(points).sum(1)

    def _signs(
        self,
        task: Task,
        probabilities: Probabilities,
        features: Features,
        ignored: Bool[np.ndarray, "rows kept"] | None = None,
    ) -> Float[np.ndarray, "rows 2"]:
        """Two signs of an unknown class: far from the nearest rows, and a low best logit.

        A softmax can be sure of a row merely because the other classes fit it even less.
        """
        (points, squares), scaled = self._points, features * self.scale
        with small_solves():
            distances = np.square(scaled).sum(1)[:, None] + squares - 2 * scaled @ points.T
        if ignored is not None:
            distances[ignored] = distances.max()
        count = min(_NEIGHBOURS, len(points))
        nearest = np.partition(distances, count - 1)[:, :count].mean(1)
        logits = task.logits(probabilities)
        # With sigmoids, low logits are the right answer for a row that has none of the classes.
        return np.column_stack([nearest, (logits.mean(1) - logits.max(1)) * (task.kind == SINGLE)])


def acceptance_curve(
    table: Float[np.ndarray, " rows"],
    confidence: Float[np.ndarray, " labeled"],
    credit: Float[np.ndarray, " labeled"],
    weights: Float[np.ndarray, " labeled"],
) -> Float[np.ndarray, "thresholds 3"]:
    """`Review.curve`, from the confidences on the `table` and on labelled rows, -1 if unfamiliar.

    The accuracy above a threshold is the table's mean confidence there, less the amount by which
    the model overrates the labelled rows there. So those need not be a random sample.
    """
    points: list[tuple[float, float, float]] = []
    familiar = np.sort(table[table >= 0])
    for threshold in np.unique(familiar[:: 1 + len(familiar) // _THRESHOLDS]):
        accepted, counted = familiar[familiar >= threshold], weights * (confidence >= threshold)
        if counted.sum() < _PRIOR_ROWS:
            break
        size = counted.sum() + _PRIOR_ROWS
        expected = np.clip(accepted.mean() + counted @ (credit - confidence) / size, 0, 1)
        # Less one standard error, since the luckiest threshold is the one that gets chosen.
        accuracy = expected - np.sqrt(expected * (1 - expected) / size)
        accuracy = min(accuracy, 1 - 1 / (counted.sum() + 2))  # all that so few labels can show
        if not points or accuracy > points[-1][2]:  # else a lower threshold is as good
            points.append((threshold if points else 0, len(accepted) / len(table), accuracy))
    return np.reshape(points, (-1, 3))
