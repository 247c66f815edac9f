"""Accuracy, consistency, per-class scores and scores on subsets."""

import collections
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.subsets import Parts
from mixmatch_jax.errors import some_of
from mixmatch_jax.scores.intervals import Credits
from mixmatch_jax.task import Label, Task, scores_of

_MAX_CLASSES_IN_FULL = 100

logger = logging.getLogger(__name__)


def score(examples: Sequence[Example], decisions: Sequence[Label], task: Task) -> dict[str, Any]:
    """Accuracy and consistency on the labelled examples, and how often each class is predicted.

    Consistency is NLVR's metric: the fraction of sentences that are right on all their examples.
    """
    credits = task.credit([example.label for example in examples], decisions).tolist()
    earned: dict[str, list[float]] = {}
    for example, credit in zip(examples, credits, strict=True):
        if example.label is not None:
            earned.setdefault(example.statement, []).append(credit)
    scores: dict[str, Any] = {}
    if earned:
        scores["accuracy"] = sum(map(sum, earned.values())) / sum(map(len, earned.values()))
        scores["consistency"] = sum(min(each) == 1 for each in earned.values()) / len(earned)
    return scores | {"predicted_share": (task.counts(decisions) / len(decisions)).tolist()}


def predicts_single_class(
    scores: dict[str, Any], classes: Sequence[str], examples: Sequence[Example] | None = None
) -> bool:
    """Whether the model predicts the same for every example. If so, it logs a warning.

    Such a model's accuracy is just that class's frequency, yet looks like a result. It is no sign
    of collapse, and does not count, if `examples` is one row or rows that all have one label.
    """
    if examples is not None:
        labels = {example.label for example in examples}
        if len(examples) == 1 or (len(labels) == 1 and None not in labels):
            return False
    fractions = scores["predicted_share"]
    if not set(fractions) <= {0, 1}:
        return False
    names = [repr(name) for name, fraction in zip(classes, fractions, strict=True) if fraction]
    predicted = f"a single class, {names[0]}," if len(names) == 1 else some_of(names) or "no class"
    logger.warning(
        f"The model predicts {predicted} for every example. If it comes from `train`, check that "
        "init_from names pre-trained weights, and try a lower learning rate."
    )
    return True


def class_scores(
    examples: Sequence[Example], decisions: Sequence[Label], classes: Sequence[str]
) -> dict[str, Any]:
    """Macro- and micro-F1, and each class's precision and recall. A score of 0/0 is None.

    Macro-F1 is the mean over the classes that are a label or a prediction of some example.
    """
    labeled, predicted, right = (collections.Counter[int]() for _ in range(3))
    for label, decision in _scored(examples, decisions):
        true, chosen = scores_of(label).keys(), scores_of(decision).keys()
        labeled.update(true)
        predicted.update(chosen)
        right.update(true & chosen)
    both = labeled + predicted
    f1 = [2 * right[index] / both[index] for index in sorted(both)]
    return {
        "macro_f1": float(np.mean(f1)) if both else None,
        "micro_f1": 2 * right.total() / both.total() if both else None,
        "classes": {
            name: {
                "examples": labeled[index],
                "precision": right[index] / predicted[index] if predicted[index] else None,
                "recall": right[index] / labeled[index] if labeled[index] else None,
            }
            for index, name in enumerate(classes)
        },
    }


def confusion(
    examples: Sequence[Example], decisions: Sequence[Label], classes: Sequence[str]
) -> dict[str, dict[str, int]]:
    """The confusion matrix of a task with one label per row, as `[label][prediction]` counts.

    With many classes, the counts of zero are left out.
    """
    zeros = dict.fromkeys(classes if len(classes) <= _MAX_CLASSES_IN_FULL else (), 0)
    table = {name: dict(zeros) for name in classes}
    pairs: Any = collections.Counter(_scored(examples, decisions))
    for label, decision in sorted(pairs):
        table[classes[label]][classes[decision]] = pairs[label, decision]
    return table


def mean_average_precision(
    truth: Bool[np.ndarray, "rows classes"], probabilities: Float[np.ndarray, "rows classes"]
) -> float | None:
    """The mean of the classes' average precisions, over the classes that some row has.

    Rows of equal probability share a threshold, as in scikit-learn.
    """
    precisions = []
    for index in np.flatnonzero(truth.any(0)):
        every, true = np.sort(-probabilities[:, index]), -probabilities[truth[:, index], index]
        found, ranks = (np.searchsorted(among, true, "right") for among in (np.sort(true), every))
        precisions.append(np.mean(found / ranks))
    return float(np.mean(precisions)) if precisions else None


def _scored(examples: Sequence[Example], decisions: Sequence[Label]) -> list[tuple[Label, Label]]:
    """The (label, decision) pair of each example that has a label."""
    pairs = zip((example.label for example in examples), decisions, strict=True)
    return [(label, decision) for label, decision in pairs if label is not None]


def score_parts(
    examples: Sequence[Example], credits: Credits, parts: Parts
) -> dict[str, dict[str, Any]]:
    """The size and accuracy of each named part of a split, such as a subset or a phenomenon."""
    scores = {}
    for name, rows in parts.items():
        labeled = [row for row in rows if examples[row].label is not None]
        scores[name] = {
            "examples": len(labeled),
            "sentences": len({examples[row].sentence for row in labeled}),
            "accuracy": float(credits[labeled].mean()) if labeled else None,
        }
    return scores
