"""Π-model (Laine and Aila 2017) and Mean Teacher (Tarvainen and Valpola 2017)."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from mixmatch_jax import ops
from mixmatch_jax.methods.base import Distributions
from mixmatch_jax.methods.consistency import Consistency, Targets
from mixmatch_jax.models.interface import Logits
from mixmatch_jax.task import KINDS


@dataclasses.dataclass(slots=True)
class PiModel(Consistency):
    """Minimises the squared error between the predictions on two views of an example."""

    kinds: ClassVar[Collection[str]] = tuple(KINDS)

    unlabeled_weight: float = 10.0
    ramp: float = 0.4

    def targets(self, guesses: Distributions, state: Any) -> Targets:
        return Targets(guesses, jnp.ones(guesses.shape[:-1]), state)

    def unlabeled_loss(self, logits: Logits, targets: Targets) -> Float[Array, ""]:
        return ops.row_mean(ops.squared_error(logits, targets.distributions))


@dataclasses.dataclass(slots=True)
class MeanTeacher(PiModel):
    """The Π-model, with the guesses made by averaged weights."""

    average_decay: ClassVar[float] = 0.99

    unlabeled_weight: float = 50.0
    averaged_guesses: bool = dataclasses.field(default=True, kw_only=True)
