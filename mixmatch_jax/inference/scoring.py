"""Accuracy, consistency, and a warning for a model that has collapsed to one class."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from mixmatch_jax.data.dataset import Example

logger = logging.getLogger(__name__)


def score(
    examples: Sequence[Example], predictions: Int[np.ndarray, " examples"], num_classes: int
) -> dict[str, Any]:
    """Each class's share of the predictions, and the measures over examples that have labels.

    Consistency is the share of written sentences that are right on all their examples.
    """
    shares = np.bincount(predictions, minlength=num_classes) / len(predictions)
    right: dict[str, list[bool]] = {}
    for example, prediction in zip(examples, predictions.tolist(), strict=True):
        if example.label is not None:
            right.setdefault(example.statement, []).append(example.label == prediction)
    scores: dict[str, Any] = {}
    if right:
        scores["accuracy"] = sum(map(sum, right.values())) / sum(map(len, right.values()))
        scores["consistency"] = sum(map(all, right.values())) / len(right)
    return scores | {"predicted_share": shares.tolist()}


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
    if single := max(shares) == 1 and not alike:
        logger.warning(
            f"The model predicts a single class, {classes[shares.index(1)]!r}, for every example. "
            "Check that init_from names pre-trained weights, and try a lower learning rate."
        )
    return single
