"""Training on the model's own hard guesses: the paper's Table 3."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import Guessing, Outcome, as_choices, label_targets, with_guesses
from mixmatch_jax.methods.supervised import Supervised
from mixmatch_jax.models.interface import Model, logits_of
from mixmatch_jax.task import MULTIPLE, SINGLE


@dataclasses.dataclass(slots=True)
class BatchSelfTraining(Supervised):
    """Trains on the labelled examples, labels the rest, then trains again from the start on both.

    Each round's loss is the supervised one. The rounds differ only in data, so `train` runs them.
    """


@dataclasses.dataclass(slots=True)
class IterativeSelfTraining(Guessing):
    """Cross-entropy over the whole batch, whose unlabelled part is guessed at every step."""

    # Not soft answers: their probabilities seldom pass 1/2, so most hard guesses would be empty.
    kinds: ClassVar[Collection[str]] = (SINGLE, MULTIPLE)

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
        guesses = self.guesses(logits_of(model, batch.unlabeled), batch)
        both = ops.BatchJoin.of(batch.labeled, batch.unlabeled)
        logits = logits_of(model, both.join(batch.labeled, batch.unlabeled), key)
        targets = both.join(label_targets(batch, logits.shape[-1]), ops.harden(guesses))
        losses = ops.cross_entropy(as_choices(logits, batch), targets)
        labeled, unlabeled = map(ops.row_mean, both.split(losses))
        metrics = {"labeled_loss": labeled, "unlabeled_loss": unlabeled}
        return with_guesses(Outcome(ops.row_mean(losses), state, metrics), guesses)
