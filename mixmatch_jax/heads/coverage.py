"""Whether some labelled rows stand for their table, as those of a sorted sheet do not.

They need not be a random sample. Those of `suggest` are not, but they reach all of the table.
"""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.heads.blocks import FeatureSpace, Indices, spread, unit
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import answer_heads, name_heads
from mixmatch_jax.task import Label, scores_of

_MAX_ROWS, _PROBES, _DRAWS, _MAX_DRAWN = 2048, 512, 200, 256
# A row's neighbourhood is so large that random labels miss it this rarely, and no smaller than this
# fraction of the table, since `suggest` rightly spends few labels on the easy parts.
_MISS_RATE, _LEAST_NEIGHBOURHOOD = 0.01, 0.05
# Random labels too are often of only one or two classes, unless there are this many of them, or
# this many of the second class.
_TELLING_LABELS, _TELLING_SECOND = 40, 5
# If the typical class with labels has this many, further labels are not about to find new classes.
_MANY_LABELS = 8


class Doubt(NamedTuple):
    """Why some rows do not stand for the table, or None if they do.

    Attributes:
        lopsided: whether they leave out so many classes that their labels would mislead a model.
    """

    reason: str | None = None
    lopsided: bool = False


def doubt_about(rows: Indices, table: Indices, space: FeatureSpace, folds: Folds) -> Doubt:
    """Compares labelled `rows` with the whole `table`. Both are in `content_order`."""
    answers = collections.Counter(_best_classes(folds.labels[row]) for row in rows)
    if len(answers) < 2:
        names = [folds.task.text(answer) for answer in answers]
        return Doubt(f"all have the label {quoted(names)}", True) if names else Doubt()

    counts = folds.task.counts(list(answers.elements()))
    (commonest, most), (_, second) = answers.most_common(2)
    narrow, telling = None, len(rows) >= _TELLING_LABELS or second >= _TELLING_SECOND
    if telling and second == 1 and most > len(rows) / 2:
        narrow = f"mostly have the label {quoted([folds.task.text(commonest)])}, and no other twice"
    elif telling and np.count_nonzero(counts) <= 2 < len(counts):
        narrow = f"have only {np.count_nonzero(counts)} of the {len(counts):,} classes"

    missed, by_chance = _missed(rows, table, space, folds)
    if narrow:  # Slight evidence will do, that the other classes really are in the table.
        return Doubt(narrow, missed > 0.02 and by_chance < 0.1)
    if missed > 0.05 and by_chance < 0.02:
        taught = counts[counts > 1]
        few = 0 < len(taught) <= len(counts) / 2 and np.median(taught) >= _MANY_LABELS
        return Doubt(f"are unlike at least {missed:.0%} of the table's rows", bool(few))
    return Doubt()


def _best_classes(label: Label | None) -> Label:
    """The label without a soft answer's lesser classes."""
    scores = scores_of(label)
    return tuple((each, 1.0) for each, score in scores.items() if score == max(scores.values()))


def _missed(
    rows: Indices, table: Indices, space: FeatureSpace, folds: Folds
) -> tuple[float, float]:
    """The fraction of the table with none of `rows` nearby, and how often chance misses as much.

    Rows are compared by their vectors, and also by their likeness to each class's name, which shows
    a missing colour that the vectors as a whole hardly do.
    """
    table, groups = spread(table, _MAX_ROWS), len(np.unique(folds.groups[rows]))
    vectors = space[np.append(table, spread(rows, _MAX_ROWS))]
    views = [vectors * np.sqrt(space.per_column(space.block_weights))]
    if heads := answer_heads(space, folds) or name_heads(space, folds):
        views.append(unit(vectors @ sum(head.prior.mean * head.kernel[-1] for head in heads)))
    reach = max(_LEAST_NEIGHBOURHOOD, 1 - _MISS_RATE ** (1 / groups))

    def neighbours(points: Float[np.ndarray, "rows width"]) -> np.ndarray:
        likeness = points[spread(np.arange(len(table)), _PROBES)] @ points.T
        least = np.quantile(likeness[:, : len(table)], 1 - reach, 1, method="lower", keepdims=True)
        return (likeness >= least - 1e-5).T

    # Its axes are rows, views and probes.
    near = np.ascontiguousarray(np.stack([neighbours(view) for view in views], 1))
    draws = np.random.default_rng(0).integers(len(table), size=(_DRAWS, min(groups, _MAX_DRAWN)))
    missed, *by_chance = (
        1 - near[chosen].any(0).mean(-1).min() for chosen in [slice(len(table), None), *draws]
    )
    return float(missed), float(np.mean(np.array(by_chance) >= missed))
