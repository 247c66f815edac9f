"""The metrics beyond plain accuracy: its interval, per-class scores and scores on subsets."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.labels import quoted
from mixmatch_jax.data.readers.subsets import Parts
from mixmatch_jax.task import MULTIPLE, SINGLE, SOFT, Label, scores_of

Credits = Float[np.ndarray, " examples"]
"""Each example's accuracy from 0 to 1, as `Task.credit` gives it."""

ACCURACY_MEANS = {
    MULTIPLE: "A row's accuracy is the number of classes that are both predicted and labelled, "
    "over the number that are either.",
    SOFT: "A row's accuracy is the score that its label gives the predicted answer, as in VQA.",
}
_METRIC_TITLES = {
    "exact_match": "Exact match",
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "mean_average_precision": "Mean average precision",
}
_Z = 1.959964  # the normal distribution's 97.5th percentile
_MAX_CLASSES_IN_FULL = 100
_WEAKEST_SHOWN = 5


def accuracy_interval(examples: Sequence[Example], credits: Credits) -> tuple[float, float]:
    """Wilson's 95% interval for the accuracy on the labelled examples.

    Examples of one group are not independent. The interval therefore uses an effective sample size,
    which shrinks the more that a group's examples are right or wrong together.
    """
    scored = [row for row, example in enumerate(examples) if example.label is not None]
    right = credits[scored]
    accuracy = right.mean()
    group_ids: dict[str, int] = {}
    groups = [group_ids.setdefault(examples[row].group, len(group_ids)) for row in scored]
    variance = np.square(np.bincount(groups, right - accuracy) / len(right)).sum()
    size = min(len(right), accuracy * (1 - accuracy) / variance) if variance else len(group_ids)
    center = (size * accuracy + _Z**2 / 2) / (size + _Z**2)
    margin = _Z * np.sqrt(size * accuracy * (1 - accuracy) + _Z**2 / 4) / (size + _Z**2)
    return max(0.0, float(center - margin)), min(1.0, float(center + margin))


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


def in_words(scores: dict[str, Any]) -> str:
    """A summary of what `evaluate` returns, in a few lines for the terminal."""
    where = "" if scores["split"] == "all" else f" of {scores['split']}"
    if not scores["scored"]:
        return f"None of the {scores['examples']:,} rows{where} has a label to score."
    low, high = scores["interval"]
    lines = [
        f"Accuracy  {scores['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"on {scores['scored']:,} labelled rows{where}",
        *(
            f"{name}  {scores[key]:.1%}"
            for key, name in _METRIC_TITLES.items()
            if scores.get(key) is not None
        ),
    ]
    if scores["kind"] != SINGLE:
        lines.append(ACCURACY_MEANS[scores["kind"]])
    elif scores["consistency"] != scores["accuracy"]:
        lines.append(f"Consistency  {scores['consistency']:.1%}")
    if worst := _most_missed(scores.get("classes", {})):
        lines.append(f"Most mistakes  {', '.join(worst)}")
    if unknown := scores.get("unknown_classes"):
        lines.append(f"Counted as wrong, since the model lacks them: {quoted(unknown)}")
    if scores.get("dropped"):
        lines.append(f"{scores['dropped']:,} rows could not be used, and are not counted.")
    if scores.get("trained_on"):
        lines.append(
            f"The model learned from the labels of {scores['trained_on']:,} of these rows, "
            "so these scores are too optimistic."
        )
    for name, part in (scores.get("subsets", {}) | scores.get("phenomena", {})).items():
        if part["examples"]:
            lines.append(f"  {name}: {part['accuracy']:.1%} of {part['examples']:,}")
    return "\n".join(lines)


def _most_missed(by_class: dict[str, dict[str, Any]]) -> list[str]:
    """Describes the few classes that have the most misclassified rows."""
    missed = [(name, c) for name, c in by_class.items() if c["examples"] and c["recall"] < 1]
    missed.sort(key=lambda pair: (pair[1]["recall"] - 1) * pair[1]["examples"])
    return [
        f"{quoted([name])} ({each['recall']:.0%} of {each['examples']:,} right)"
        for name, each in missed[:_WEAKEST_SHOWN]
    ]
