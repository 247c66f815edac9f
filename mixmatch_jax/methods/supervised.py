"""Training on labelled examples only: the paper's Table 2."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.methods.base import Method, Outcome, labeled_loss
from mixmatch_jax.methods.views import LABELED_STRONG, training_logits
from mixmatch_jax.models.interface import Model
from mixmatch_jax.task import KINDS


@dataclasses.dataclass(slots=True)
class LabeledOnly(Method):
    """The base of the methods that use no unlabelled examples.

    Attributes:
        strong_views: trains on the strong view of the labelled examples instead of the weak one.
            That makes a fair baseline for methods that train on strong views.
    """

    kinds: ClassVar[Collection[str]] = tuple(KINDS)

    strong_views: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def view_names(self) -> tuple[str, ...]:
        return (LABELED_STRONG,) if self.strong_views else ()

    def inputs(self, batch: Batch) -> Inputs:
        return batch.view(LABELED_STRONG) if self.strong_views else batch.labeled


@dataclasses.dataclass(slots=True)
class Supervised(LabeledOnly):
    """Cross-entropy on the labelled examples.

    Attributes:
        noise: the standard deviation of the noise on the embeddings.
    """

    noise: float = 0.0

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        logits = training_logits(model, self.inputs(batch), self.noise, key)
        return Outcome(labeled_loss(logits, batch), state, {})
