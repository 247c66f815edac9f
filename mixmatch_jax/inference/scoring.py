"""Accuracy, consistency, and a warning for a model that has collapsed to one class."""

import logging
from collections.abc import Sequence
from typing import Any

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.errors import some_of
from mixmatch_jax.task import Label, Task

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
