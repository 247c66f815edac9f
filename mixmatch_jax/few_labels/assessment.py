"""Scores a blend on the held-out labels, against the same procedure without unlabelled rows."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy import special

from mixmatch_jax.few_labels.blending import Blend
from mixmatch_jax.few_labels.blocks import Indices
from mixmatch_jax.few_labels.estimates import Sample, verdict
from mixmatch_jax.few_labels.folds import Folds
from mixmatch_jax.few_labels.heads import LABELS, NAMES
from mixmatch_jax.few_labels.learned import Candidate, HeldOut, Learned
from mixmatch_jax.few_labels.mixture import ANCHOR_STRENGTH
from mixmatch_jax.models.two_towers import linear_weights

# Enough rows for a mean confidence, a head's share, or a candidate's accuracy.
_ENOUGH_ROWS = 4096


def assess(final: Blend, labeled_only: Blend, folds: Folds) -> Learned:
    """`final` is `labeled_only` itself if no unlabelled row was used."""
    on_dev = _sample(folds.dev, folds).is_enough
    rows = folds.dev if on_dev else folds.held_out
    sample, truth = _sample(rows, folds), folds.labels[rows]
    chances = _chances(final, folds, folds.held_out)
    right = chances[: len(rows)].argmax(-1) == truth
    right_before = _chances(labeled_only, folds, rows).argmax(-1) == truth

    accuracy = interval = gain = gain_interval = None
    if on_dev or (sample.is_enough and folds.keeps_groups):
        shift = 0.0
        if final is not labeled_only:
            gain, gain_interval = sample.gain(right, right_before)
            shift = 0 if on_dev else _selection_shift(final, folds, sample.mean(chances.max(-1)))
        accuracy, interval = sample.accuracy(right, shift, cross_validated=not on_dev)

    before = sample.mean(right_before) if sample.size else None
    head, order = final.total, np.argsort(folds.held_out)
    return Learned(
        linear_weights(final.space.center, head.kernel[-1], head.bias[-1]),
        tuple(_candidates(final, folds, rows[:_ENOUGH_ROWS], before)),
        accuracy,
        interval,
        gain,
        gain_interval,
        verdict(gain_interval),
        HeldOut(folds.held_out[order], chances[order]),
    )


def _sample(rows: Indices, folds: Folds) -> Sample:
    return Sample(folds.groups[rows], folds.relevance(rows))


def _chances(blend: Blend, folds: Folds, rows: Indices) -> Float[np.ndarray, "rows classes"]:
    return special.softmax(blend.total.held_out(blend.space, folds, rows), -1)


def _selection_shift(final: Blend, folds: Folds, confidence_on_labeled: float) -> float:
    """How much easier the whole table is than its labelled rows, going by the model's confidence.

    Rows that were chosen for being typical, or doubtful, are no random sample.
    """
    confidence = _chances(final, folds, folds.unlabeled[:_ENOUGH_ROWS]).max(-1).mean()
    unlabeled_share = len(folds.unlabeled) / len(folds.labels)
    return float(unlabeled_share * (confidence - confidence_on_labeled))


def _candidates(
    final: Blend, folds: Folds, rows: Indices, labeled_only_accuracy: float | None
) -> Iterator[Candidate]:
    sample, vectors, fits = _sample(rows, folds), final.space[rows], folds.of_row[rows]
    own = np.stack([head.logits(vectors, fits) for head in final.heads])
    weighted = own * final.weights[fits].T[..., None]
    families = np.array([head.family for head in final.heads])
    anchor = weighted[np.isin(families, (NAMES, LABELS))].sum(0)
    shares = _shares(final, folds)

    def accuracy(logits: np.ndarray) -> float | None:
        return sample.mean(logits.argmax(-1) == folds.labels[rows]) if sample.size else None

    for family in dict.fromkeys(families.tolist()):
        members = families == family
        if family == NAMES:
            priors = np.array([head.prior.mean for head in final.heads])
            score = accuracy(np.tensordot(priors * members, own, 1))
        elif family == LABELS:
            score = labeled_only_accuracy
        else:
            score = accuracy(own[members].sum(0) + ANCHOR_STRENGTH * anchor)
        yield Candidate(family, family not in (NAMES, LABELS), score, float(shares[members].sum()))


def _shares(final: Blend, folds: Folds) -> Float[np.ndarray, " heads"]:
    """Each head's part of how far the final logits set the classes apart."""
    uses_unlabeled = any(head.family not in (NAMES, LABELS) for head in final.heads)
    rows = folds.unlabeled if uses_unlabeled or not len(folds.labeled) else folds.labeled
    vectors = final.space[rows[:_ENOUGH_ROWS]]
    spreads = [(vectors @ head.kernel[-1] + head.bias[-1]).std(-1).sum() for head in final.heads]
    parts = final.weights[-1] * np.array(spreads, float) + 1e-12
    return parts / parts.sum()
