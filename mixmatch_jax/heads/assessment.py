"""What `learn` returns: a classifier, and what held-out labels say to expect of it."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mixmatch_jax.heads.blending import Blend, blend
from mixmatch_jax.heads.blocks import Indices, spread
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import LABELS, NAMES, to_probabilities
from mixmatch_jax.heads.mixture import ANCHOR_STRENGTH
from mixmatch_jax.heads.review import Review
from mixmatch_jax.heads.teaching import TAUGHT
from mixmatch_jax.models.two_towers import linear_weights
from mixmatch_jax.scores.intervals import Credits, Interval
from mixmatch_jax.task import MULTIPLE

Verdict = Literal["helped", "did not help", "too few labels to tell"]
# A sample of this size is enough for a mean confidence, or a candidate's accuracy and weight.
_ENOUGH_ROWS, _MAX_LOGITS = 4096, 2**22
_ROWS_FOR_SHARES = 512
# If a gain's whole interval lies below this, the verdict is "did not help".
_SMALL_GAIN = 0.02
# An input adds nothing if it saves less than this many nats on each held-out row.
_SMALL_SAVING = 0.015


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
    would_be_unknown: Bool[np.ndarray, " held_out"]


class Evidence(NamedTuple):
    """The held-out rows that stand for the table, and why the others do not.

    Attributes:
        on_dev: whether `rows` are dev rows. Otherwise they are cross-validated training rows.
        doubt: why the labelled training rows do not stand for the table, if they do not. It
            completes a sentence that begins "They".
        dev_doubt: the same for the dev rows, if they are enough to give an accuracy.
        leaked: how many dev rows were not scored, as they share a group with a labelled row.
        used_labels: False if the training rows' labels are lopsided, and were set aside.
    """

    rows: Indices
    on_dev: bool
    doubt: str | None
    dev_doubt: str | None
    leaked: int
    used_labels: bool


class Basis(NamedTuple):
    """How a stated accuracy follows from the rows of the `Evidence`.

    Attributes:
        measured: the plain accuracy on them.
        shift: what is added because the model is more, or less, sure of the rest of the table.
        discounted: whether some rows count for less, as `Folds.relevance` explains.
        unknown: the fraction of them that stand for classes which have no label and are not listed.
        beats_chance: if not, the stated accuracy is at most that of guessing.
    """

    measured: float
    shift: float
    discounted: bool
    unknown: float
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
        teacher_accuracy: what to expect of the teacher, if there is one and `accuracy` is stated.
        enough_alone: the held-out accuracy from "text" or "picture" blocks alone, for each of the
            two kinds to which the other blocks add nothing.
        worth: the held-out accuracy that is lost without each input, if there are further columns.
            An input is a column's place among those, or else the `kind` of its blocks.
    """

    weights: dict[str, np.ndarray]
    candidates: tuple[Candidate, ...]
    held_out: HeldOut
    evidence: Evidence
    review: Review
    accuracy: float | None = None
    interval: Interval | None = None
    basis: Basis | None = None
    gain: float | None = None
    gain_interval: Interval | None = None
    teacher_accuracy: float | None = None
    enough_alone: dict[str, float] = dataclasses.field(default_factory=dict)
    worth: dict[int | str, float] = dataclasses.field(default_factory=dict)

    @property
    def was_taught(self) -> bool:
        return any(candidate.name == TAUGHT for candidate in self.candidates)

    @property
    def used_names(self) -> bool:
        """False if there are no names' vectors, or if they do not describe the rows."""
        return any(candidate.name == NAMES for candidate in self.candidates)

    @property
    def verdict(self) -> Verdict:
        return verdict(self.gain_interval)


def assess(
    final: Blend,
    credit_before: Credits | None,
    folds: Folds,
    evidence: Evidence,
    teacher: Blend | None = None,
) -> Learned:
    """Packs the classifier together with what to expect of it.

    Args:
        credit_before: the accuracy on each row of `evidence` without the unlabelled rows. It is
            None if no unlabelled row was used.
    """
    rows, held_out, head = evidence.rows, np.sort(folds.held_out), final.total
    sample, probabilities = folds.sample(rows), final.held_out(folds, rows)
    credit = folds.credit(rows, probabilities)
    labeled_only = credit if credit_before is None else credit_before
    before = sample.mean(labeled_only) if sample.size else None
    learned = Learned(
        linear_weights(final.space.center, head.kernel[-1], head.bias[-1]),
        tuple(_candidates(final, folds, _enough(rows, folds), before)),
        HeldOut(held_out, final.held_out(folds, held_out), folds.would_be_unknown(held_out)),
        evidence,
        Review.of(final, folds, _enough(rows, folds) if folds.are_enough(rows) else rows[:0]),
    )
    if not folds.are_enough(rows):
        return learned

    shift = 0.0
    if credit_before is not None:
        gain, gain_interval = sample.gain(credit, credit_before)
        learned = dataclasses.replace(learned, gain=gain, gain_interval=gain_interval)
        if not evidence.on_dev:
            confidence = sample.mean(folds.task.confidence(probabilities))
            shift = _selection_shift(final, folds, confidence)
    interval = sample.interval(credit, shift, cross_validated=not evidence.on_dev)
    # The weights follow chance patterns too, so an estimate that could be luck is too high.
    chance = _chance(final, folds, _enough(rows, folds))
    unknown = float(folds.would_be_unknown(rows).mean())
    basis = Basis(
        float(credit.mean()), shift, sample.size < len(rows), unknown, interval[0] > chance
    )
    # That fraction is lost if the labels are random, and hardly any if they were chosen to differ.
    expected = (sample.mean(credit) + shift) * (1 - unknown / 2)
    accuracy = float(np.clip(expected, 0, 1 if basis.beats_chance else chance))
    interval = interval[0] * (1 - unknown), interval[1]
    if teacher:
        of_teacher = sample.mean(folds.credit(rows, teacher.held_out(folds, rows)))
        learned = dataclasses.replace(learned, teacher_accuracy=of_teacher)
    return dataclasses.replace(
        learned,
        accuracy=accuracy,
        interval=interval,
        basis=basis,
        enough_alone=dict(_enough_alone(teacher or final, folds, _enough(rows, folds))),
        worth=dict(_worth_of_inputs(final, folds, _enough(rows, folds))),
    )


def _worth_of_inputs(
    final: Blend, folds: Folds, rows: Indices
) -> Iterator[tuple[int | str, float]]:
    """How far the held-out accuracy falls if an input's blocks are as on an average row."""
    space, vectors = final.space, final.space[rows]
    inputs = [block.kind if block.column is None else block.column for block in space.blocks]

    def accuracy(vectors: np.ndarray) -> float:
        logits = final.total.logits(vectors, folds.of_row[rows])
        return folds.sample(rows).mean(folds.credit(rows, to_probabilities(folds.task, logits)))

    if any(block.column is not None for block in space.blocks):
        with_all = accuracy(vectors)
        for blanked in dict.fromkeys(inputs):
            kept = space.per_column([each != blanked for each in inputs])
            yield blanked, with_all - accuracy(vectors * kept)


def _enough_alone(final: Blend, folds: Folds, rows: Indices) -> Iterator[tuple[str, float]]:
    """Blends again with only the heads that read one kind of block, and compares the losses."""
    space, kinds = final.space, [block.kind for block in final.space.blocks]
    if not {"text", "picture"} <= set(kinds):
        return
    loss = final.cross_entropy(folds).mean()
    for kind in ("text", "picture"):
        others = space.per_column([each != kind for each in kinds]) > 0
        heads = [head for head in final.heads if not head.kernel[-1, others].any()]
        alone = blend(heads, space, folds)
        if alone.cross_entropy(folds).mean() - loss < _SMALL_SAVING:
            yield kind, folds.sample(rows).mean(folds.credit(rows, alone.held_out(folds, rows)))


def verdict(gain_interval: Interval | None) -> Verdict:
    if gain_interval and gain_interval[0] > 0:
        return "helped"
    if gain_interval and gain_interval[1] < _SMALL_GAIN:
        return "did not help"
    return "too few labels to tell"


def _chance(final: Blend, folds: Folds, rows: Indices) -> float:
    """The accuracy of a random class or, with several labels, of the answers for other rows."""
    if folds.task.kind != MULTIPLE:
        return float(folds.truth(rows).mean(dtype=float))
    answers, random = final.held_out(folds, rows), np.random.default_rng(0)
    return float(np.mean([folds.credit(rows, random.permutation(answers)) for _ in range(8)]))


def _enough(rows: Indices, folds: Folds) -> Indices:
    return spread(rows, min(_ENOUGH_ROWS, _MAX_LOGITS // folds.num_classes))


def _selection_shift(final: Blend, folds: Folds, confidence_on_labeled: float) -> float:
    """How much easier the whole table is than its labelled rows, going by the model's confidence.

    This corrects for labelled rows that are not a random sample, such as those from `suggest`.
    """
    confidence = folds.task.confidence(final.held_out(folds, _enough(folds.unlabeled, folds)))
    return float(folds.unlabeled_share * (confidence.mean() - confidence_on_labeled))


def _candidates(
    final: Blend, folds: Folds, rows: Indices, labeled_only_accuracy: float | None
) -> Iterator[Candidate]:
    sample, vectors, fits = folds.sample(rows), final.space[rows], folds.of_row[rows]
    families = np.array([head.family for head in final.heads])
    contributions = _contributions(final, folds)

    def summed(members: np.ndarray, weights: Float[np.ndarray, "heads *rows #classes"]) -> Any:
        chosen = itertools.compress(zip(final.heads, weights, strict=True), members)
        return sum(weight * head.logits(vectors, fits) for head, weight in chosen)

    def accuracy(logits: np.ndarray) -> float | None:
        if not sample.size:
            return None
        return sample.mean(folds.credit(rows, to_probabilities(folds.task, logits)))

    anchor = summed(np.isin(families, (NAMES, LABELS)), final.weights.swapaxes(0, 1)[:, fits])
    for family in dict.fromkeys(families.tolist()):
        members = families == family
        if family == NAMES:  # with the offset that sigmoids have before any label
            priors = np.array([head.prior.mean for head in final.heads])
            score = accuracy(summed(members, priors) - np.log(max(1, folds.num_classes - 1)))
        elif family == LABELS:
            score = labeled_only_accuracy
        elif family == TAUGHT:
            score = accuracy(summed(members, np.ones(len(members))))
        else:
            score = accuracy(summed(members, np.ones(len(members))) + ANCHOR_STRENGTH * anchor)
        yield Candidate(
            family, family not in (NAMES, LABELS), score, float(contributions[members].sum())
        )


def _contributions(final: Blend, folds: Folds) -> Float[np.ndarray, " heads"]:
    """The fraction of the final logits' spread between classes that each head contributes."""
    uses_unlabeled = any(head.family not in (NAMES, LABELS) for head in final.heads)
    rows = folds.unlabeled if uses_unlabeled or not len(folds.labeled) else folds.labeled
    vectors = final.space[spread(_enough(rows, folds), _ROWS_FOR_SHARES)]
    spreads = [
        (weight * (vectors @ head.kernel[-1] + head.bias[-1])).std(-1).sum()
        for head, weight in zip(final.heads, final.weights[-1], strict=True)
    ]
    parts = np.array(spreads, float) + 1e-12
    return parts / parts.sum()
