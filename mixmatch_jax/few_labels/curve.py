"""Accuracy against the number of labels, and what more labels would probably bring."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.heads.assessment import Learned
from mixmatch_jax.heads.blocks import Indices
from mixmatch_jax.scores.intervals import Sample

MORE_LABELS = 50
_LEAST_RANDOM_ROWS, _LEAST_TO_FORECAST = 10, 20
# The error falls as a power of the number of labels. This is the prior on the exponent.
_EXPONENT, _EXPONENT_DEVIATION = 0.25, 0.15


class Point(NamedTuple):
    """An accuracy with its 95% interval."""

    labels: int
    accuracy: float
    low: float
    high: float


class Forecast(NamedTuple):
    """The gain in accuracy from `MORE_LABELS`, and a range in which it probably lies."""

    gain: float
    low: float
    high: float


def on_random_rows(learned: Learned, table: Table, random: Indices) -> Point | None:
    """The held-out accuracy on those labelled rows that were drawn at random, if enough were."""
    rows, probabilities, would_be_unknown = learned.held_out
    chosen = np.isin(rows, random)
    if chosen.sum() < _LEAST_RANDOM_ROWS:
        return None
    examples = [table.examples[row] for row in rows[chosen]]
    credit = table.task.credit(
        [e.label for e in examples], table.task.decide(probabilities[chosen])
    )
    credit[would_be_unknown[chosen]] = 0
    sample = Sample([each.group for each in examples])
    return Point(len(examples), sample.mean(credit), *sample.interval(credit))


def point_of(learned: Learned, labels: int, random: Point | None) -> Point | None:
    """The accuracy that `fit` states, moved into the random rows' interval if it lies outside."""
    if not labels or learned.accuracy is None or not learned.interval:
        return None
    accuracy, (low, high) = learned.accuracy, learned.interval
    if random and not random.low <= accuracy <= random.high:
        accuracy = min(max(accuracy, random.low), random.high)
        low, high = min(low, random.accuracy), max(high, random.accuracy)
    return Point(labels, accuracy, low, high)


def forecast(curve: Sequence[Point]) -> Forecast | None:
    """Extends a power law through the curve, whose last point is the model's."""
    if not curve or curve[-1].labels < _LEAST_TO_FORECAST:
        return None
    labels, accuracy, low, high = np.array(curve).T
    size, error = np.log(labels), np.maximum(1 - accuracy, 1 / labels)
    # Neighbouring points share most of their labels, so each doubling counts as one measurement.
    _, doubling, counts = np.unique(
        (size[-1] - size) // np.log(2), return_inverse=True, return_counts=True
    )
    weights = (4 * error / (high - low)) ** 2 / counts[doubling]
    size -= np.average(size, weights=weights)
    precision = weights @ size**2 + _EXPONENT_DEVIATION**-2
    exponent = (_EXPONENT / _EXPONENT_DEVIATION**2 - weights @ (size * np.log(error))) / precision
    exponents = np.maximum(0, exponent + np.array([0, -2, 2]) * precision**-0.5)
    left = (labels[-1] / (labels[-1] + MORE_LABELS)) ** exponents
    return Forecast(*((1 - accuracy[-1]) * (1 - left)).tolist())
