"""MixMatch (Berthelot et al. 2019). The defaults are the version in the paper's Table 5."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.methods.base import (
    Outcome,
    SemiSupervised,
    as_choices,
    label_targets,
    mixing_site,
    with_guesses,
)
from mixmatch_jax.methods.views import UNLABELED_STRONG, guess_logits, training_embeddings
from mixmatch_jax.models.interface import Model
from mixmatch_jax.task import KINDS


@dataclasses.dataclass(slots=True)
class MixMatch(SemiSupervised):
    """Guesses labels for the unlabelled examples, and applies mixup to all examples together.

    The loss is L_X + λ_U · L_U (the paper's equation 12): cross-entropy on the mixtures that are
    mostly labelled, and squared error on those that are mostly unlabelled.

    Attributes:
        alpha: mixing weights are drawn from Beta(alpha, alpha).
        temperature: sharpens the guesses; 0 makes them hard.
        views: K, the number of weak views of each unlabelled example. Their predictions are
            averaged into one guess, and each is trained towards it.
        noise: the standard deviation of the noise on the embeddings.
        site: mixes at the pooled "features" or at the "embeddings".
        strong_views: trains on each unlabelled example's strong view instead of its K weak ones.
    """

    kinds: ClassVar[Collection[str]] = tuple(KINDS)

    alpha: float = 0.75
    temperature: float = 0.0
    views: int = 1
    noise: float = 0.0
    site: str = mixing_site()
    strong_views: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def view_names(self) -> tuple[str, ...]:
        weak = self._further_weak_views()
        return (*weak, UNLABELED_STRONG) if self.strong_views else weak

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        guess_key, embed_key, encode_key, mixing_key = jax.random.split(key, 4)
        weak = self._weak_views(batch)
        logits = guess_logits(model, weak, self.noise, guess_key)
        anchor = jax.tree.map(self._repeated, batch.anchor)
        each_view = self.guesses(logits, batch._replace(anchor=anchor))
        guesses = each_view.reshape(-1, self.views, *each_view.shape[1:]).mean(1)
        sharpened = ops.sharpen(guesses, self.temperature)
        if self.strong_views:
            trained = batch.view(UNLABELED_STRONG)
        else:
            trained, sharpened = weak, self._repeated(sharpened)

        both = ops.BatchJoin.of(batch.labeled, trained)
        targets = both.join(label_targets(batch, logits.shape[-1]), sharpened)
        mixing = ops.draw_mixing(mixing_key, len(targets), alpha=self.alpha, keep_larger=True)
        # During the warm-up no guess may reach the labelled loss through a partner.
        mixing = mixing._replace(weights=jnp.where(progress >= self.warmup, mixing.weights, 1))
        embeddings = training_embeddings(
            model, both.join(batch.labeled, trained), self.noise, embed_key
        )
        if self.site == "features":
            features = ops.mixup(model.encode(embeddings, encode_key), mixing)
        else:  # the masks mix too, since the two sentences differ in length
            features = model.encode(ops.mixup(embeddings, mixing), encode_key)

        labeled_logits, unlabeled_logits = both.split(as_choices(model.classify(features), batch))
        labeled_targets, unlabeled_targets = both.split(ops.mixup(targets, mixing))
        labeled, unlabeled = ops.mixmatch_losses(
            labeled_logits, labeled_targets, unlabeled_logits, unlabeled_targets
        )
        outcome = self.outcome(labeled, unlabeled, state, progress)
        return with_guesses(outcome, guesses)

    def reads_unlabeled_at(self, progress: float) -> bool:
        return progress >= self.warmup  # whatever λ_U is, they are mixed into the labelled ones

    def _weak_views(self, batch: Batch) -> Inputs:
        """All K weak views as one batch, with the views of each example in adjacent rows."""
        views = batch.unlabeled, *map(batch.view, self._further_weak_views())
        return jax.tree.map(lambda *arrays: jax.lax.collapse(jnp.stack(arrays, 1), 0, 2), *views)

    def _further_weak_views(self) -> tuple[str, ...]:
        return tuple(f"unlabeled_weak_{number}" for number in range(2, self.views + 1))

    def _repeated(self, array: Array) -> Array:
        return jnp.repeat(array, self.views, axis=0)


@dataclasses.dataclass(slots=True)
class FullMixMatch(MixMatch):
    """MixMatch with the parts that the paper left out.

    These are noise, two views, soft sharpening, a ramp for λ_U and averaged weights.
    """

    average_decay: ClassVar[float] = 0.99

    unlabeled_weight: float = 10.0
    ramp: float = 0.4
    temperature: float = 0.5
    views: int = 2
    noise: float = 0.1
