"""SoftMatch (Chen et al. 2023): a Gaussian weight in place of a threshold."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from mixmatch_jax import ops
from mixmatch_jax.methods.base import Distributions, Shares
from mixmatch_jax.methods.consistency import Consistency, Targets, running_mean


@dataclasses.dataclass(slots=True)
class SoftMatch(Consistency):
    """Hard guesses weighted by exp(−min(c − μ, 0)² / (v / 2)).

    c is the confidence after multiplying q by the classes' shares over its own running mean. μ and
    v are the running mean and variance of c.

    Attributes:
        momentum: of the running means. The paper's 0.999 suits runs of a million steps.
        equal_classes: aligns to equal shares, as the paper does, in place of those of the labels.
    """

    momentum: float = 0.99
    equal_classes: bool = False

    def init(self, num_classes: int) -> Any:
        return {
            "probabilities": jnp.full(num_classes, 1 / num_classes, jnp.float32),
            "mean": jnp.full((), 1 / num_classes, jnp.float32),
            "variance": jnp.ones((), jnp.float32),
        }

    def init_for(self, class_shares: Shares, pool_size: int) -> Any:
        state = self.init(len(class_shares))
        if self.equal_classes:
            return state
        shares = jnp.array(class_shares, jnp.float32)
        return state | {"shares": shares, "probabilities": shares.copy(), "mean": shares.max()}

    def targets(self, guesses: Distributions, state: Any) -> Targets:
        typical = running_mean(state["probabilities"], guesses.mean(0), self.momentum)
        confidence = ops.align(guesses, typical / state.get("shares", 1)).max(-1)
        spread = confidence.var(ddof=int(len(confidence) > 1))
        mean = running_mean(state["mean"], confidence.mean(), self.momentum)
        variance = running_mean(state["variance"], spread, self.momentum)
        weights = jnp.exp(-jnp.square(jnp.minimum(confidence - mean, 0)) / (variance / 2 + 1e-12))
        state = state | {"probabilities": typical, "mean": mean, "variance": variance}
        return Targets(ops.harden(guesses), weights, state)
