"""Training on the guesses that pass a fixed threshold of confidence."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

from jaxtyping import PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Distributions
from mixmatch_jax.methods.consistency import (
    WEAK_NOISE,
    Consistency,
    Targets,
    TrainedLogits,
    confident,
)
from mixmatch_jax.models.interface import Logits, Model
from mixmatch_jax.task import KINDS


@dataclasses.dataclass(slots=True)
class FixMatch(Consistency):
    """FixMatch (Sohn et al. 2020): [max q ≥ threshold] · H(sharpen(q), p).

    Attributes:
        threshold: the confidence that a guess needs in order to be trained on.
        temperature: sharpens the guesses; 0 makes them hard.
    """

    kinds: ClassVar[Collection[str]] = tuple(KINDS)

    threshold: float = 0.95
    temperature: float = 0.0

    def targets(self, guesses: Distributions, state: Any) -> Targets:
        return Targets(
            ops.sharpen(guesses, self.temperature), confident(guesses, self.threshold), state
        )


@dataclasses.dataclass(slots=True)
class Uda(FixMatch):
    """UDA (Xie et al. 2020): like FixMatch, with soft guesses and a lower threshold."""

    threshold: float = 0.8
    temperature: float = 0.4


@dataclasses.dataclass(slots=True)
class PseudoLabel(FixMatch):
    """Pseudo-Label (Lee 2013): like FixMatch, but one weak view is both guessed on and trained."""

    ramp: float = 0.4
    strong_noise: float = WEAK_NOISE

    @property
    def view_names(self) -> tuple[str, ...]:
        return ()

    def validate(self) -> None:
        FixMatch.validate(self)
        require(
            not self.averaged_guesses,
            "pseudo_label takes its guesses from the pass that it trains, so it cannot use "
            "averaged weights; leave averaged_guesses off.",
        )

    def guess_logits(
        self, model: Model, batch: Batch, trained: TrainedLogits, key: PRNGKeyArray
    ) -> Logits:
        return trained.unlabeled
