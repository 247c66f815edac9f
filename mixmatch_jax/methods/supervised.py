"""Training on labelled examples only: the paper's Table 2."""

import dataclasses
from typing import Any

from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import Method, Outcome, one_hot_labels
from mixmatch_jax.methods.views import training_logits
from mixmatch_jax.models.interface import Model


@dataclasses.dataclass(slots=True)
class Supervised(Method):
    """Mean cross-entropy. With `noise` on the embeddings, it is the fair baseline for views."""

    noise: float = 0.0

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        logits = training_logits(model, batch.labeled, self.noise, key)
        return Outcome(ops.cross_entropy(logits, one_hot_labels(batch, logits)).mean(), state, {})
