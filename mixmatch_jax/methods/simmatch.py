"""SimMatch (Zheng et al. 2022): guesses and likenesses to labelled examples correct each other."""

import dataclasses

import jax
from jaxtyping import Array

from mixmatch_jax import ops
from mixmatch_jax.methods.base import Distributions
from mixmatch_jax.methods.similarity import Memory, Seen, Similarity
from mixmatch_jax.methods.views import UNLABELED_STRONG


@dataclasses.dataclass(slots=True)
class SimMatch(Similarity):
    """Its second term makes the strong view resemble the same labelled examples as the weak one.

    The weak view's likeness to each is first multiplied by the guess for that example's class.
    """

    temperature: float = 0.1
    projected: int = 128

    @property
    def view_names(self) -> tuple[str, ...]:
        return (UNLABELED_STRONG,)

    def similarity_loss(self, seen: Seen, guesses: Distributions, memory: Memory) -> Array:
        weak, strong = (
            memory.likeness(p, self.temperature) for p in (seen.weak.points, *seen.strong)
        )
        targets = jax.nn.softmax(weak) * (seen.weak.classes @ memory.classes.T)
        return ops.cross_entropy(strong, targets / (targets.sum(1, keepdims=True) + 1e-20)).mean()

    def remembered(self, seen: Seen) -> Memory:
        return seen.labeled
