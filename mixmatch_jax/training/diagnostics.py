"""Measuring how often a method's guesses (pseudo-labels) match the withheld labels.

This happens on the host, for the metrics log only. Withheld labels never enter a training step.
"""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from mixmatch_jax.data.batches import Sampler
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.methods.base import UNUSED
from mixmatch_jax.task import Label, scores_of


def withheld_labels(dataset: Dataset, unlabeled: Sequence[Example]) -> list[Label | None]:
    """The label that the data has for each of these examples, or None where it has none."""
    known = {each.id: each.label for each in dataset.split("train")}
    return [known.get(example.id) for example in unlabeled]


def accuracy_of(guesses: Iterable[Label], truth: Iterable[Label | None]) -> dict[str, float]:
    """The mean score of the guessed classes, where a guess was used and the label is known."""
    scores = [
        scores_of(label).get(each, 0)
        for guess, label in zip(guesses, truth, strict=True)
        if label is not None and guess != UNUSED
        for each in scores_of(guess)
    ]
    return {"guess_accuracy": float(np.mean(scores))} if scores else {}


@dataclasses.dataclass(frozen=True)
class GuessScorer:
    """Looks up which unlabelled rows were in each batch, to score the steps' guesses for them."""

    sampler: Sampler
    truth: Sequence[Label | None]

    def __call__(self, guesses: dict[int, Int[np.ndarray, " batch"]]) -> dict[str, float]:
        """`guesses` maps the index of a batch to the classes that were guessed for its rows."""
        truth = [self.truth[row] for index in guesses for row in self.sampler.rows(index)]
        return accuracy_of(np.concatenate(list(guesses.values())).tolist(), truth)
