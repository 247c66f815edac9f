"""How often guesses are right. Withheld labels stay here, on the host, and never enter a step."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from mixmatch_jax.data.batches import Sampler
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.methods.base import UNUSED

_UNKNOWN = -2


def withheld_labels(
    dataset: Dataset, unlabeled: Sequence[Example]
) -> Int[np.ndarray, " unlabeled"]:
    known = {each.id: each.label for each in dataset.split("train") if each.label is not None}
    return np.array([known.get(example.id, _UNKNOWN) for example in unlabeled])


def accuracy_of(
    guesses: Int[np.ndarray, "*examples"], truth: Int[np.ndarray, "*examples"]
) -> dict[str, float]:
    """Over the guesses that were used and whose label is known. Empty if there are none."""
    judged = (guesses != UNUSED) & (truth != _UNKNOWN)
    return {"guess_accuracy": float((guesses == truth)[judged].mean())} if judged.any() else {}


@dataclasses.dataclass(frozen=True)
class GuessJudge:
    sampler: Sampler
    truth: Int[np.ndarray, " unlabeled"]

    def __call__(self, guesses: dict[int, Int[np.ndarray, " batch"]]) -> dict[str, float]:
        """`guesses` holds what the step returned, by the index of its batch."""
        rows = np.array([self.sampler.rows(index) for index in guesses])
        return accuracy_of(np.array(list(guesses.values())), self.truth[rows])
