"""Training on labelled examples only: the paper's Table 2."""

import dataclasses
from typing import Any

from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import Method, Outcome, one_hot_labels
from mixmatch_jax.models.interface import Model, logits_of


@dataclasses.dataclass(slots=True)
class Supervised(Method):
    """Mean cross-entropy."""

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        logits = logits_of(model, batch.labeled, key)
        return Outcome(ops.cross_entropy(logits, one_hot_labels(batch, logits)).mean(), state, {})
