"""Training on the model's own hard guesses: the paper's Table 3."""

import dataclasses
from typing import Any, ClassVar

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import Method, Outcome, one_hot_labels, with_guesses
from mixmatch_jax.methods.supervised import Supervised
from mixmatch_jax.models.interface import Model, logits_of


@dataclasses.dataclass(slots=True)
class BatchSelfTraining(Supervised):
    """Train on the labelled part, label the rest, then train again from the start on both.

    Each round's loss is the supervised one. `train` runs the rounds, as they differ in data.
    """


@dataclasses.dataclass(slots=True)
class IterativeSelfTraining(Method):
    """Cross-entropy over the whole batch, whose unlabelled part is guessed at every step."""

    uses_unlabeled: ClassVar[bool] = True

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        assert batch.unlabeled is not None
        guesses = jax.lax.stop_gradient(jax.nn.softmax(logits_of(model, batch.unlabeled)))
        union = ops.Union.of(batch.labeled, batch.unlabeled)
        logits = logits_of(model, union.join(batch.labeled, batch.unlabeled), key)
        targets = union.join(one_hot_labels(batch, logits), ops.harden(guesses))
        losses = ops.cross_entropy(logits, targets)
        labeled, unlabeled = union.split(losses)
        metrics = {"labeled_loss": labeled.mean(), "unlabeled_loss": unlabeled.mean()}
        return with_guesses(Outcome(losses.mean(), state, metrics), guesses)
