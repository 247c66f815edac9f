"""FlexMatch (Zhang et al. 2021): lower thresholds for the classes that are learned less well."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

import jax.numpy as jnp

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.methods.base import UNUSED, ClassPrior, Distributions
from mixmatch_jax.methods.consistency import Targets, TrainedLogits, confident
from mixmatch_jax.methods.thresholded import FixMatch
from mixmatch_jax.task import SINGLE


@dataclasses.dataclass(slots=True)
class FlexMatch(FixMatch):
    """FixMatch whose threshold for class k is multiplied by β / (2 − β).

    The state remembers, for each unlabelled example, its latest guess that passed the full
    threshold. β is the number of examples remembered as class k, divided by the largest such number
    or, if that is larger, by the number with no remembered guess.

    Attributes:
        equal_classes: assumes that the classes are equally frequent, as FlexMatch's authors do.
            Otherwise the numbers are first corrected for each class's fraction of the labels.
    """

    uses_rows: ClassVar[bool] = True
    kinds: ClassVar[Collection[str]] = (SINGLE,)

    # Every threshold starts at 0, so without a ramp a new head collapses onto its own guesses.
    ramp: float = 0.4
    equal_classes: bool = False

    def init(self, num_classes: int) -> Any:
        raise UserError("FlexMatch remembers a guess for each unlabelled row; call `init_for`.")

    def init_for(self, class_prior: ClassPrior, num_unlabeled: int) -> Any:
        prior = jnp.ones(len(class_prior)) if self.equal_classes else class_prior
        return {
            "remembered": jnp.full(num_unlabeled, UNUSED, jnp.int32),
            "shares": jnp.array(prior, jnp.float32),
        }

    def targets_for_batch(
        self, batch: Batch, trained: TrainedLogits, guesses: Distributions, state: Any
    ) -> Targets:
        require(batch.rows is not None, "FlexMatch needs `Batch.rows`.")
        remembered, classes = jnp.asarray(state["remembered"]), guesses.argmax(-1)
        # The first bin counts the examples with no remembered guess.
        counts = jnp.bincount(remembered - UNUSED, length=1 + guesses.shape[-1])
        learned = ops.as_if_balanced(counts[1:], state["shares"]) / counts.max()
        weights = confident(guesses, self.threshold * (learned / (2 - learned))[classes])

        passed = jnp.where(confident(guesses, self.threshold), classes, UNUSED)
        # With `max`, unlike `set`, a row that is in the batch twice has a defined result.
        new = jnp.full_like(remembered, UNUSED).at[batch.rows].max(passed)
        state = state | {"remembered": jnp.where(new == UNUSED, remembered, new)}
        return Targets(ops.sharpen(guesses, self.temperature), weights, state)
