"""CoMatch (Li, Xiong and Hoi 2021): examples with similar guesses get similar points."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mixmatch_jax import ops
from mixmatch_jax.methods.base import Distributions
from mixmatch_jax.methods.similarity import Memory, Seen, Similarity
from mixmatch_jax.methods.views import UNLABELED_STRONG


@dataclasses.dataclass(slots=True)
class CoMatch(Similarity):
    """Its second term is contrastive, between two strong views. It remembers all examples.

    Attributes:
        agreement: how likely two guesses must be to agree, to make their examples a positive pair.
    """

    agreement: float = 0.8

    @property
    def view_names(self) -> tuple[str, ...]:
        return UNLABELED_STRONG, f"{UNLABELED_STRONG}_2"

    def similarity_loss(self, seen: Seen, guesses: Distributions, memory: Memory) -> Array:
        chances = guesses @ guesses.T
        graph = jnp.maximum(jnp.eye(len(guesses)), chances * (chances >= self.agreement))
        first, second = seen.strong
        logits = first @ second.T / self.temperature
        return ops.cross_entropy(logits, graph / graph.sum(1, keepdims=True)).mean()

    def remembered(self, seen: Seen) -> Memory:
        return jax.tree.map(lambda *both: jnp.vstack(both), seen.weak, seen.labeled)
