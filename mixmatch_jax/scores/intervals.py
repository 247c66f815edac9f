"""Accuracies and gains on scored rows, with 95% intervals that allow for grouped rows."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import special

Interval = tuple[float, float]
Credits = Float[np.ndarray, " rows"]
"""Each row's accuracy from 0 to 1, as `Task.credit` gives it."""

_Z = special.ndtri(0.975)
# In cross-validation each row helps to predict the others, so their errors correlate. On
# generated noise, the accuracy's variance exceeds that of independent rows by about this fraction.
_SHARED_TRAINING = 0.5
# The folds also share chance patterns, such as which class happens to be the commonest. On noise,
# that raises the accuracy by about this many error rates over the square root of the rows.
_OPTIMISM = 0.7


def _wilson(rate: float, size: float) -> Interval:
    rate, spread = np.clip(rate, 0, 1), _Z**2 / size
    half = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = np.clip((rate + spread / 2 + np.array([-half, half])) / (1 + spread), 0, 1).tolist()
    return low, high


class Sample:
    """Scored rows, each with a weight. The rows of one group may be right or wrong together."""

    def __init__(
        self,
        groups: Sequence[str] | Int[np.ndarray, " rows"],
        weights: Float[np.ndarray, " rows"] | None = None,
    ) -> None:
        self.group = np.unique(np.array(groups, object), return_inverse=True)[1]
        self.weights = np.ones(len(groups)) if weights is None else weights
        self.size = float(self.weights.sum())
        self.groups = len(np.unique(self.group[self.weights > 0]))

    def mean(self, values: Float[np.ndarray, " rows"]) -> float:
        return float(np.average(values, weights=self.weights))

    def interval(
        self, credit: Credits, shift: float = 0, cross_validated: bool = False
    ) -> Interval:
        """Wilson's interval for the mean of the rows' accuracies plus `shift`."""
        mean, size, optimism = self.mean(credit), self._effective_size(credit), 0.0
        if cross_validated:
            errors = self.size * self.mean((credit - mean) ** 2)  # Without any, none correlate.
            size /= 1 + _SHARED_TRAINING * min(1, errors)
            optimism = _OPTIMISM * (1 - mean) / self.size**0.5
        expected, margin = np.clip(mean + shift, 0, 1), abs(shift) / 4  # It is itself an estimate.
        return _wilson(expected - margin - optimism, size)[0], _wilson(expected + margin, size)[1]

    def gain(self, credit: Credits, credit_before: Credits) -> tuple[float, Interval]:
        """The paired difference in accuracy, with its interval.

        One win and one loss are added, so that the interval has a width even if no row differs.
        """
        change = credit.astype(float) - credit_before
        gain, size = self.mean(change), self._effective_size(change)
        variance = (size * self.mean((change - gain) ** 2) + 2) / (size + 2)
        half = float(_Z * np.sqrt(variance / (size + 2)))
        return gain, (max(-1.0, gain - half), min(1.0, gain + half))

    def _effective_size(self, values: Float[np.ndarray, " rows"]) -> float:
        """How many independent rows would be as informative as these.

        It lies between the number of groups (or fewer, if their sizes differ) and that of rows. It
        is the former until the values show that a group's rows differ, and few groups show little.
        """
        per_group = max(1, np.square(np.bincount(self.group, self.weights)).sum() / self.size)
        errors = values - self.mean(values)
        together = np.square(np.bincount(self.group, self.weights * errors)).sum() + per_group
        apart = self.weights @ np.square(errors) + 1
        doubt = (special.stdtrit(max(1, self.groups - 1), 0.975) / _Z) ** 2
        return self.size / float(np.clip(doubt * together / apart, 1, per_group))
