"""Consistency training: guess on a weak view of an example, and train another view to agree."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods import views
from mixmatch_jax.methods.base import (
    Distributions,
    Outcome,
    SemiSupervised,
    as_choices,
    labeled_loss,
    with_guesses,
)
from mixmatch_jax.methods.views import LABELED_STRONG, UNLABELED_STRONG
from mixmatch_jax.models.interface import Logits, Model, logits_of

WEAK_NOISE = 0.1

PerExample = Float[Array, " batch"]


class Targets(NamedTuple):
    """What to train each unlabelled example towards, how strongly, and the method's new state."""

    distributions: Distributions
    weights: PerExample
    state: Any


class TrainedLogits(NamedTuple):
    """The logits of the views that are trained, which are computed with dropout and gradients."""

    labeled: Logits
    unlabeled: Logits
    labeled_strong: Logits | None = None


@dataclasses.dataclass(slots=True)
class Consistency(SemiSupervised):
    """The base of FixMatch and its relatives. A subclass needs only to define `targets`.

    The loss is the labelled cross-entropy + λ_U · mean(weight · distance(prediction, target)). If
    `view_names` includes the labelled examples' strong view, half of the labelled loss is on it.
    The subclasses' docstrings write q for the guess and p for the trained view's prediction.

    Attributes:
        weak_noise: the standard deviation of the noise on the embeddings of labelled examples, and
            of the view that is guessed on.
        strong_noise: the same for the unlabelled view that is trained.
        averaged_guesses: makes the guesses with the averaged weights instead of the current ones.
    """

    weak_noise: float = WEAK_NOISE
    strong_noise: float = 0.3
    averaged_guesses: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def view_names(self) -> tuple[str, ...]:
        return (UNLABELED_STRONG,)

    @abc.abstractmethod
    def targets(self, guesses: Distributions, state: Any) -> Targets:
        """Turns the guesses into training targets, each with a weight."""

    def targets_for_batch(
        self, batch: Batch, trained: TrainedLogits, guesses: Distributions, state: Any
    ) -> Targets:
        """Like `targets`. Override it if they also depend on the batch or the trained views."""
        return self.targets(guesses, state)

    def guess_logits(
        self, model: Model, batch: Batch, trained: TrainedLogits, key: PRNGKeyArray
    ) -> Logits:
        """The logits that the guesses are made from: by default, those of the weak view."""
        assert batch.unlabeled is not None
        return views.guess_logits(model, batch.unlabeled, self.weak_noise, key)

    def unlabeled_loss(self, logits: Logits, targets: Targets) -> Float[Array, ""]:
        return ops.row_mean(targets.weights * ops.cross_entropy(logits, targets.distributions))

    def correction(
        self, model: Model, batch: Batch, trained: TrainedLogits, key: PRNGKeyArray
    ) -> Float[Array, ""] | float:
        """A term to subtract from the unlabelled loss, as DeFixMatch does."""
        return 0.0

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        guess_key, training_key = jax.random.split(key)
        trained = self._trained_logits(model, batch, training_key)
        labeled = labeled_loss(trained.labeled, batch)
        if trained.labeled_strong is not None:
            labeled = (labeled + labeled_loss(trained.labeled_strong, batch)) / 2

        guesser = teacher if self.averaged_guesses else model
        predicted = trained
        if getattr(model, "trains_without_frozen_head", False):  # XLA drops what is not read
            parts: tuple[Any, Any] = batch.labeled, batch.unlabeled
            predicted = TrainedLogits(*(logits_of(model, each) for each in parts))
        guesses = self.guesses(self.guess_logits(guesser, batch, predicted, guess_key), batch)
        targets = self.targets_for_batch(batch, predicted, guesses, state)
        unlabeled = self.unlabeled_loss(as_choices(trained.unlabeled, batch), targets)
        unlabeled -= self.correction(guesser, batch, trained, jax.random.fold_in(guess_key, 1))
        outcome = self.outcome(labeled, unlabeled, targets.state, progress)
        return with_guesses(outcome, guesses, targets.weights, targets.distributions)

    def _trained_logits(self, model: Model, batch: Batch, key: PRNGKeyArray) -> TrainedLogits:
        """Joins the views that are trained, and runs them through the model in one pass."""

        def with_noise(inputs: Any, noise: float) -> tuple[Any, PerExample]:
            return inputs, jnp.full(len(jax.tree.leaves(inputs)[0]), noise)

        has_labeled_strong = LABELED_STRONG in self.view_names
        labeled = with_noise(batch.labeled, self.weak_noise)
        weak_and_strong = ops.BatchJoin.of(labeled, labeled)
        if has_labeled_strong:
            strong = with_noise(batch.view(LABELED_STRONG), self.strong_noise)
            labeled = weak_and_strong.join(labeled, strong)
        has_unlabeled_strong = UNLABELED_STRONG in self.view_names
        view = batch.view(UNLABELED_STRONG) if has_unlabeled_strong else batch.unlabeled
        unlabeled = with_noise(view, self.strong_noise)

        both = ops.BatchJoin.of(labeled, unlabeled)
        inputs, noise = both.join(labeled, unlabeled)
        of_labeled, of_unlabeled = both.split(views.training_logits(model, inputs, noise, key))
        if not has_labeled_strong:
            return TrainedLogits(of_labeled, of_unlabeled)
        of_weak, of_strong = weak_and_strong.split(of_labeled)
        return TrainedLogits(of_weak, of_unlabeled, of_strong)


def confident(guesses: Distributions, threshold: PerExample | float) -> PerExample:
    """The confidence mask: 1 where a guess's highest probability reaches the threshold, else 0."""
    return (guesses.max(-1) >= threshold).astype(jnp.float32)


def running_mean(old: Array, new: Array, momentum: float) -> Array:
    return momentum * old + (1 - momentum) * new
