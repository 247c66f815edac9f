"""MixMatch (Berthelot et al. 2019) on pooled features: the paper's Table 5."""

import dataclasses
from typing import Any, ClassVar

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Method, Outcome, guess, guess_metrics, one_hot_labels
from mixmatch_jax.models.interface import Model, features_of


@dataclasses.dataclass(slots=True)
class MixMatch(Method):
    """L_X + λ_U · L_U (equation 12) on labelled and guessed examples, mixed with each other.

    Attributes:
        alpha: mixing weights are drawn from Beta(alpha, alpha).
        temperature: sharpens the guesses; 0 makes them hard, as in the paper.
        unlabeled_weight: λ_U.
        ramp: the share of the run over which λ_U rises from 0. The paper has none.
    """

    uses_unlabeled: ClassVar[bool] = True

    alpha: float = 0.75
    temperature: float = 0.0
    unlabeled_weight: float = 1.0
    ramp: float = 0.0

    def validate(self) -> None:
        require(self.alpha > 0, f"MixMatch's alpha is {self.alpha}; it must be above 0.")
        require(self.temperature >= 0, "MixMatch's temperature must be 0 or more.")
        require(self.unlabeled_weight >= 0, "MixMatch's unlabeled_weight must be 0 or more.")
        require(0 <= self.ramp <= 1, "MixMatch's ramp is a share of the run, from 0 to 1.")

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        assert batch.unlabeled is not None
        dropout_key, mixing_key = jax.random.split(key)
        guesses = guess(model, batch.unlabeled)
        union = ops.Union(len(batch.labels), len(guesses))
        features = features_of(model, union.join(batch.labeled, batch.unlabeled), dropout_key)
        targets = union.join(one_hot_labels(batch, guesses), ops.sharpen(guesses, self.temperature))

        mixing = ops.draw_mixing(mixing_key, len(targets), alpha=self.alpha, keep_larger=True)
        features, targets = ops.mixup((features, targets), mixing)
        labeled_logits, unlabeled_logits = union.split(model.classify(features))
        labeled_targets, unlabeled_targets = union.split(targets)
        labeled, unlabeled = ops.mixmatch_losses(
            labeled_logits, labeled_targets, unlabeled_logits, unlabeled_targets
        )
        weight = self.unlabeled_weight * ops.ramp_up(progress, self.ramp)
        metrics = {"labeled_loss": labeled, "unlabeled_loss": unlabeled}
        return Outcome(labeled + weight * unlabeled, state, metrics | guess_metrics(guesses))
