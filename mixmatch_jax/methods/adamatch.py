"""AdaMatch (Berthelot et al. 2022): guesses and thresholds that follow the labelled examples."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import ClassPrior, Distributions
from mixmatch_jax.methods.consistency import Targets, TrainedLogits, confident, running_mean
from mixmatch_jax.methods.thresholded import FixMatch
from mixmatch_jax.methods.views import LABELED_STRONG, UNLABELED_STRONG
from mixmatch_jax.task import SINGLE


@dataclasses.dataclass(slots=True)
class AdaMatch(FixMatch):
    """FixMatch with distribution alignment and a relative threshold.

    Each guess q is multiplied by (mean prediction on labelled examples) / (mean q) and
    renormalised. AdaMatch's interpolation of logits is left out, as it concerns batch
    normalisation, which these models do not have.

    Attributes:
        threshold: the confidence that a guess needs, as a fraction of the mean confidence on the
            batch's labelled examples.
        momentum: the decay of the two running means.
    """

    kinds: ClassVar[Collection[str]] = (SINGLE,)

    ramp: float = 0.5
    threshold: float = 0.9
    momentum: float = 0.99

    @property
    def view_names(self) -> tuple[str, ...]:
        return LABELED_STRONG, UNLABELED_STRONG

    def init(self, num_classes: int) -> Any:
        return self.init_for(jnp.full(num_classes, 1 / num_classes), num_unlabeled=0)

    def init_for(self, class_prior: ClassPrior, num_unlabeled: int) -> Any:
        return {name: jnp.array(class_prior, jnp.float32) for name in ("labeled", "unlabeled")}

    def targets_for_batch(
        self, batch: Batch, trained: TrainedLogits, guesses: Distributions, state: Any
    ) -> Targets:
        labeled = jax.nn.softmax(jax.lax.stop_gradient(trained.labeled))
        means = {"labeled": labeled.mean(0), "unlabeled": guesses.mean(0)}
        state = {name: running_mean(state[name], means[name], self.momentum) for name in means}
        aligned = ops.align(guesses, (state["unlabeled"] + 1e-6) / (state["labeled"] + 1e-6))
        threshold = self.threshold * labeled.max(-1).mean()
        return Targets(ops.sharpen(aligned, self.temperature), confident(aligned, threshold), state)
