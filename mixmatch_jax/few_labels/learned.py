"""What `learn` returns."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mixmatch_jax.scores.intervals import Interval

Verdict = Literal["helped", "did not help", "too few labels to tell"]


class Candidate(NamedTuple):
    """A family of heads, as the report shows it.

    Attributes:
        accuracy: on held-out labels, or None if there are none.
        weight: the fraction of the final logits that it contributes. The weights add up to 1.
    """

    name: str
    uses_unlabeled: bool
    accuracy: float | None
    weight: float


class HeldOut(NamedTuple):
    """Calibrated probabilities for labelled rows, each from a fit that did not see its label."""

    rows: Int[np.ndarray, " held_out"]
    probabilities: Float[np.ndarray, "held_out classes"]


class Basis(NamedTuple):
    """What a stated accuracy rests on.

    Attributes:
        on_dev: whether the rows are dev rows. Otherwise they are cross-validated training rows.
        measured: the plain accuracy on them.
        shift: what is added because the model is more, or less, sure of the rest of the table.
        discounted: whether some rows count for less, as `Folds.relevance` explains.
        beats_chance: if not, the stated accuracy is at most that of guessing.
    """

    on_dev: bool
    rows: int
    measured: float
    shift: float
    discounted: bool
    beats_chance: bool


@dataclasses.dataclass(frozen=True)
class Learned:
    """A classifier, and what to expect of it. Accuracies and gains are fractions of 1.

    Attributes:
        weights: the weights of a `TwoTowers` model without adapters.
        accuracy: what to expect on new rows. It is None, as are `interval` and `basis`, if the
            labelled rows are too few or do not stand for the table.
        gain: the accuracy minus that of the same procedure without the unlabelled rows. It is
            None if there is no accuracy, or if no unlabelled row was used.
        doubt: why the labelled training rows do not stand for the table, if they do not. It
            completes a sentence that begins "They".
        dev_doubt: the same for the dev rows, if they are enough to give an accuracy.
        leaked: how many dev rows were not scored, as they share a group with a labelled row.
        used_labels: False if the training rows' labels are lopsided, and were set aside.
        used_names: False if there are no names' vectors, or if they do not describe the rows.
    """

    weights: dict[str, np.ndarray]
    candidates: tuple[Candidate, ...]
    accuracy: float | None
    interval: Interval | None
    gain: float | None
    gain_interval: Interval | None
    verdict: Verdict
    held_out: HeldOut
    basis: Basis | None
    doubt: str | None
    dev_doubt: str | None
    leaked: int
    used_labels: bool
    used_names: bool
