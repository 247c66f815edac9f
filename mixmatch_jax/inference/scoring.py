"""Accuracy, consistency, and a warning for a model that has collapsed to one class."""

import logging
from collections.abc import Sequence
from typing import Any

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.errors import some_of
from mixmatch_jax.tasks.task import Label, Task

logger = logging.getLogger(__name__)


def score(examples: Sequence[Example], decisions: Sequence[Label], task: Task) -> dict[str, Any]:
    """Each class's share of the decisions, and the measures over examples that have labels.

    Consistency is the share of written sentences that are wholly right on all their examples.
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
    """Warns if so: such a model's accuracy is just that class's share, and looks like a result.

    It is no sign of a fault where `examples` is one row, or rows that all have one label.
    """
    shares = scores["predicted_share"]
    labels = {example.label for example in examples or ()}
    alike = examples is not None and (
        len(examples) == 1 or (len(labels) == 1 and None not in labels)
    )
    if single := set(shares) <= {0, 1} and not alike:
        names = [repr(name) for name, share in zip(classes, shares, strict=True) if share]
        what = {0: "no class", 1: f"a single class, {some_of(names)},"}
        logger.warning(
            f"The model predicts {what.get(len(names), some_of(names))} for every example. "
            "Check that init_from names pre-trained weights, and try a lower learning rate."
        )
    return single
