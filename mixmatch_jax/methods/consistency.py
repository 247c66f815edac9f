"""Methods that guess on a weak view of an example and train another view towards the guess."""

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
    one_hot_labels,
    with_guesses,
)
from mixmatch_jax.models.interface import Logits, Model

WEAK_NOISE = 0.1

PerExample = Float[Array, " batch"]


class Targets(NamedTuple):
    """What to train each unlabelled example towards, how strongly, and the method's new state."""

    distributions: Distributions
    weights: PerExample
    state: Any


@dataclasses.dataclass(slots=True)
class Consistency(SemiSupervised):
    """Labelled cross-entropy + λ_U · mean(weight · distance(prediction, target)).

    Attributes:
        weak_noise: the noise on labelled examples, and on the view that is guessed.
        strong_noise: the noise on the unlabelled view that is trained.
        averaged_guesses: guesses with the averaged weights, in place of the live ones.
    """

    weak_noise: float = WEAK_NOISE
    strong_noise: float = 0.3
    averaged_guesses: bool = dataclasses.field(default=False, kw_only=True)

    @abc.abstractmethod
    def targets(self, guesses: Distributions, state: Any) -> Targets: ...

    def guess(
        self, model: Model, batch: Batch, trained: Logits, key: PRNGKeyArray
    ) -> Distributions:
        assert batch.unlabeled is not None
        return jax.nn.softmax(views.guess_logits(model, batch.unlabeled, self.weak_noise, key))

    def unlabeled_loss(self, logits: Logits, targets: Targets) -> Float[Array, ""]:
        return jnp.mean(targets.weights * ops.cross_entropy(logits, targets.distributions))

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
        guess_key, training_key = jax.random.split(key)
        union = ops.Union.of(batch.labeled, batch.unlabeled)
        noise = union.join(
            jnp.full(union.first_size, self.weak_noise),
            jnp.full(union.second_size, self.strong_noise),
        )
        inputs = union.join(batch.labeled, batch.unlabeled)
        logits, trained = union.split(views.training_logits(model, inputs, noise, training_key))

        guesses = self.guess(teacher if self.averaged_guesses else model, batch, trained, guess_key)
        targets = self.targets(guesses, state)
        labeled = ops.cross_entropy(logits, one_hot_labels(batch, logits)).mean()
        unlabeled = self.unlabeled_loss(trained, targets)
        metrics = {"labeled_loss": labeled, "unlabeled_loss": unlabeled}
        outcome = Outcome(labeled + self.weight_at(progress) * unlabeled, targets.state, metrics)
        return with_guesses(outcome, guesses, targets.weights)


def confident(guesses: Distributions, threshold: PerExample | float) -> PerExample:
    return (guesses.max(-1) >= threshold).astype(jnp.float32)


def running_mean(old: Array, new: Array, momentum: float) -> Array:
    return momentum * old + (1 - momentum) * new
