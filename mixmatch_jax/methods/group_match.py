"""GroupMatch: guesses that are balanced among the examples that share a sentence."""

import dataclasses
from collections.abc import Collection
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import NO_GROUP, Batch
from mixmatch_jax.methods.consistency import TrainedLogits
from mixmatch_jax.methods.thresholded import FixMatch
from mixmatch_jax.models.interface import Logits, Model
from mixmatch_jax.task import SINGLE


@dataclasses.dataclass(slots=True)
class GroupMatch(FixMatch):
    """FixMatch on logits that are centred within the examples of one written sentence.

    It suits data whose sentences were written to be true of some examples and false of others.
    Centring removes the model's bias from the sentence alone and keeps its ranking of the
    examples, so it can correct guesses instead of only confirming them. It affects training
    targets only: evaluation sees each example by itself. An example whose group is not complete in
    the batch is not centred.

    Attributes:
        centering: the fraction of the group's mean logits to subtract. A value of 1 forces wrong
            guesses in groups whose examples all have the same label.
    """

    uses_groups: ClassVar[bool] = True
    kinds: ClassVar[Collection[str]] = (SINGLE,)

    threshold: float = 0.7
    centering: float = 0.5

    def guess_logits(
        self, model: Model, batch: Batch, trained: TrainedLogits, key: PRNGKeyArray
    ) -> Logits:
        assert batch.groups is not None
        groups = jnp.asarray(batch.groups)
        logits = FixMatch.guess_logits(self, model, batch, trained, key)
        bias = jnp.where(groups[:, None] == NO_GROUP, 0, ops.group_means(logits, groups))
        return logits - self.centering * bias
