"""The counting objective: predict a statement's truth, and count what it refers to in each image.

From truth values alone a small model learns nothing, since one bit per example does not show which
words refer to which objects. Counts for each image do.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.data.readers.nlvr_scenes import MAX_OBJECTS
from mixmatch_jax.methods.base import Outcome
from mixmatch_jax.models.classifier import EncoderClassifier, Head
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.nlvr.batches import CountingBatch
from mixmatch_jax.nlvr.statements import NO_LABEL

_NUMBERS = MAX_OBJECTS + 1


class CountingClassifier(EncoderClassifier):
    """A classifier with a second head, which predicts each image's tally and count.

    `grammars.Sentence` defines those two numbers.
    """

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        super().__init__(config, compute)
        width = config.architecture.width
        self.counter = Head(width, 2 * _NUMBERS, width=width)


class Counting:
    """The cross-entropy of the truth value, plus those of each image's tally and count."""

    def init(self, num_classes: int) -> Any:
        return {}

    def loss(
        self,
        model: CountingClassifier,
        teacher: CountingClassifier,
        state: Any,
        batch: CountingBatch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        features = features_of(model, batch.inputs, key)
        logits = model.classify(features)
        statements = jnp.maximum(1, (batch.labels != NO_LABEL).sum())
        # A question has `NO_LABEL`, whose one-hot vector and loss are zero.
        truth = ops.cross_entropy(logits, jax.nn.one_hot(batch.labels, 2)).sum() / statements

        numbers = jnp.stack([batch.tallies, batch.counts], axis=-1)
        number_logits = model.counter(features).reshape(*numbers.shape, _NUMBERS)
        counting = ops.cross_entropy(number_logits, jax.nn.one_hot(numbers, _NUMBERS)).mean()
        metrics = {
            "accuracy": (logits.argmax(-1) == batch.labels).sum() / statements,
            "counting_accuracy": (number_logits.argmax(-1) == numbers).mean(),
        }
        return Outcome(truth + 2 * counting, state, metrics)
