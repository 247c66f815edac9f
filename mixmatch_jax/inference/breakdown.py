"""An accuracy's interval, the scores by class and by part, and all of them in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.labels import quoted
from mixmatch_jax.data.readers.subsets import Parts

Predictions = Int[np.ndarray, " examples"]

_Z = 1.959964
_MOST_CLASSES_IN_FULL = 100
_WEAKEST_SHOWN = 5


def accuracy_interval(examples: Sequence[Example], predictions: Predictions) -> tuple[float, float]:
    """Wilson's 95% interval. Rows of a group count for less as far as they err together."""
    scored = [row for row, example in enumerate(examples) if example.label is not None]
    right = np.array([examples[row].label == predictions[row] for row in scored])
    accuracy, numbers = right.mean(), dict[str, int]()
    groups = [numbers.setdefault(examples[row].group, len(numbers)) for row in scored]
    variance = np.square(np.bincount(groups, right - accuracy) / len(right)).sum()
    size = min(len(right), accuracy * (1 - accuracy) / variance) if variance else len(numbers)
    center = (size * accuracy + _Z**2 / 2) / (size + _Z**2)
    margin = _Z * np.sqrt(size * accuracy * (1 - accuracy) + _Z**2 / 4) / (size + _Z**2)
    return max(0.0, float(center - margin)), min(1.0, float(center + margin))


def class_scores(
    examples: Sequence[Example], predictions: Predictions, classes: Sequence[str]
) -> dict[str, Any]:
    """`confusion[label][prediction]` is a count. A share of nothing is None.

    Macro-F1 is the mean over the classes that are a label or a prediction of some example.
    """
    counts = np.zeros((len(classes), len(classes)), int)
    for example, prediction in zip(examples, predictions, strict=True):
        if example.label is not None:
            counts[example.label, prediction] += 1
    if not counts.any():
        return {}
    right, predicted, labeled = (a.tolist() for a in (counts.diagonal(), *map(counts.sum, (0, 1))))
    f1 = [2 * r / (p + n) for r, p, n in zip(right, predicted, labeled, strict=True) if p + n]
    keeps_zeros = len(classes) <= _MOST_CLASSES_IN_FULL
    return {
        "macro_f1": float(np.mean(f1)),
        "classes": {
            name: {
                "examples": labeled[index],
                "precision": right[index] / predicted[index] if predicted[index] else None,
                "recall": right[index] / labeled[index] if labeled[index] else None,
            }
            for index, name in enumerate(classes)
        },
        "confusion": {
            name: {each: n for each, n in zip(classes, row, strict=True) if n or keeps_zeros}
            for name, row in zip(classes, counts.tolist(), strict=True)
        },
    }


def score_parts(
    examples: Sequence[Example], predictions: Predictions, parts: Parts
) -> dict[str, dict[str, Any]]:
    scores = {}
    for name, rows in parts.items():
        labeled = [row for row in rows if examples[row].label is not None]
        right = sum(examples[row].label == int(predictions[row]) for row in labeled)
        scores[name] = {
            "examples": len(labeled),
            "sentences": len({examples[row].sentence for row in labeled}),
            "accuracy": right / len(labeled) if labeled else None,
        }
    return scores


def in_words(scores: dict[str, Any]) -> str:
    """A few lines from what `evaluate` returns."""
    where = "" if scores["split"] == "all" else f" of {scores['split']}"
    if not scores["scored"]:
        return f"None of the {scores['examples']:,} rows{where} has a label to score."
    low, high = scores["interval"]
    lines = [
        f"Accuracy  {scores['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"on {scores['scored']:,} labelled rows{where}",
        f"Macro-F1  {scores['macro_f1']:.1%}",
    ]
    if scores["consistency"] != scores["accuracy"]:
        lines.append(f"Consistency  {scores['consistency']:.1%}")
    missed = [(name, each) for name, each in scores["classes"].items() if each["examples"]]
    missed.sort(key=lambda pair: (pair[1]["recall"] - 1) * pair[1]["examples"])
    if worst := [
        f"{quoted([name])} ({each['recall']:.0%} of {each['examples']:,} right)"
        for name, each in missed[:_WEAKEST_SHOWN]
        if each["recall"] < 1
    ]:
        lines.append(f"Most mistakes  {', '.join(worst)}")
    if unknown := scores["unknown_classes"]:
        lines.append(f"Counted as wrong, since the model lacks them: {quoted(unknown)}")
    if scores.get("dropped"):
        lines.append(f"{scores['dropped']:,} rows could not be used, and are not counted.")
    if scores.get("trained_on"):
        lines.append(
            f"The model learned from the labels of {scores['trained_on']:,} of these rows, "
            "so these scores flatter it."
        )
    for name, part in (scores.get("subsets", {}) | scores.get("phenomena", {})).items():
        if part["examples"]:
            lines.append(f"  {name}: {part['accuracy']:.1%} of {part['examples']:,}")
    return "\n".join(lines)
