"""The counting objective: predict a statement's truth, and count what it refers to in each image.

From truth values alone a small model learns nothing, since one bit per example does not show which
words refer to which objects. Counts for each image do.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from tokenizers import Tokenizer

from mixmatch_jax import ops
from mixmatch_jax.batch import AnyArray, Inputs
from mixmatch_jax.data.batching.tokenization import tokenize
from mixmatch_jax.data.readers.nlvr_scenes import MAX_OBJECTS
from mixmatch_jax.methods.base import Objective, Outcome
from mixmatch_jax.models.classifier import EncoderClassifier, Head
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.nlvr.statements import NO_LABEL, Statements

_NUMBERS = MAX_OBJECTS + 1


class CountingBatch(NamedTuple):
    """The fields of `CountingExample`, for a whole batch."""

    inputs: Inputs
    labels: Int[AnyArray, " batch"]
    tallies: Int[AnyArray, "batch images"]
    counts: Int[AnyArray, "batch images"]


@dataclasses.dataclass(frozen=True)
class CountingBatches:
    """Gives one host's rows of each step's batch of generated examples."""

    statements: Statements
    tokenizer: Tokenizer
    batch_size: int

    def __call__(self, step: int, host: int = 0, num_hosts: int = 1) -> CountingBatch:
        per_host = self.batch_size // num_hosts
        drawn = self.statements.draw(self.batch_size, step)
        sentences, regions, *targets = zip(*drawn, strict=True)
        tokens = tokenize(self.tokenizer, sentences)
        # With whole-word tokens every batch has this length. Word pieces may need a longer one.
        length = self.statements.grammar.max_words + 2
        length += 8 * max(0, math.ceil((tokens.lengths.max() - length) / 8))
        own = slice(host * per_host, (host + 1) * per_host)
        images = (np.stack([each[part] for each in regions[own]]) for part in range(3))
        inputs = Inputs(*tokens.padded(own, length), *images)
        return CountingBatch(inputs, *(np.array(values[own], np.int32) for values in targets))


class CountingClassifier(EncoderClassifier):
    """A classifier with a second head, which predicts each image's tally and count.

    `grammars.Sentence` defines those two numbers.
    """

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        super().__init__(config, compute)
        width = config.architecture.width
        self.counter = Head(width, 2 * _NUMBERS, width=width)


class Counting(Objective):
    """The cross-entropy of the truth value, plus those of each image's tally and count."""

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
