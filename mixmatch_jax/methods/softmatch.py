"""SoftMatch (Chen et al. 2023): a Gaussian weight in place of a threshold."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from mixmatch_jax import ops
from mixmatch_jax.methods.base import Distributions
from mixmatch_jax.methods.consistency import Consistency, Targets, running_mean


@dataclasses.dataclass(slots=True)
class SoftMatch(Consistency):
    """Hard guesses weighted by exp(−min(c − μ, 0)² / (v / 2)).

    c is the confidence after aligning q by its running mean. μ and v are the running mean and
    variance of c.

    Attributes:
        momentum: of the running means. The paper's 0.999 suits runs of a million steps.
    """

    momentum: float = 0.99

    def init(self, num_classes: int) -> Any:
        return {
            "probabilities": jnp.full(num_classes, 1 / num_classes, jnp.float32),
            "mean": jnp.full((), 1 / num_classes, jnp.float32),
            "variance": jnp.ones((), jnp.float32),
        }

    def targets(self, guesses: Distributions, state: Any) -> Targets:
        typical = running_mean(state["probabilities"], guesses.mean(0), self.momentum)
        confidence = ops.align(guesses, typical).max(-1)
        spread = confidence.var(ddof=int(len(confidence) > 1))
        mean = running_mean(state["mean"], confidence.mean(), self.momentum)
        variance = running_mean(state["variance"], spread, self.momentum)
        weights = jnp.exp(-jnp.square(jnp.minimum(confidence - mean, 0)) / (variance / 2 + 1e-12))
        state = {"probabilities": typical, "mean": mean, "variance": variance}
        return Targets(ops.harden(guesses), weights, state)
