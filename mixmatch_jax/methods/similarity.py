"""What CoMatch and SimMatch share: a projection head, aligned guesses, and a memory of both."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.methods import views
from mixmatch_jax.methods.base import (
    ClassPrior,
    Distributions,
    Outcome,
    SemiSupervised,
    Trainable,
    labeled_loss,
    with_guesses,
)
from mixmatch_jax.methods.consistency import WEAK_NOISE, confident, running_mean
from mixmatch_jax.models.interface import Features, Model

_HIDDEN, _NEVER = 256, -1e4

Points = Float[Array, "batch projected"]
"""Projected features, of length 1."""


class Memory(NamedTuple):
    """The latest examples' points, and their labels or guesses. An empty place has zeros."""

    points: Float[Array, "remembered projected"]
    classes: Float[Array, "remembered classes"]

    def likeness(self, points: Points, temperature: float) -> Float[Array, "batch remembered"]:
        """The logits of each point's being each remembered one."""
        return jnp.where(self.classes.any(1), points @ self.points.T / temperature, _NEVER)

    def including(self, new: "Memory") -> "Memory":
        return jax.tree.map(lambda old, more: jnp.vstack([old, more])[-len(old) :], self, new)


class Seen(NamedTuple):
    """A batch as `Similarity.similarity_loss` sees it. Only `strong` has a gradient."""

    labeled: Memory
    weak: Memory
    strong: list[Points]


@dataclasses.dataclass(slots=True)
class Similarity(SemiSupervised):
    """The loss is the labelled cross-entropy + λ_U · ([c ≥ threshold] · CE(q, p) + a second term).

    The guess q is aligned to the classes' prior, and then smoothed by the classes of the remembered
    examples that lie near it. A subclass gives the second term, and says what is remembered.

    Attributes:
        smoothing: the share of q that comes from the memory.
        temperature: divides the cosine of two points.
        similarity_weight: the weight of the second term.
        memory: how many examples are remembered.
        projected: the length of a point.
        momentum: the decay of the mean guess, by which guesses are aligned.
    """

    has_memory: ClassVar[bool] = True

    threshold: float = 0.95
    smoothing: float = 0.1
    temperature: float = 0.2
    similarity_weight: float = 1.0
    memory: int = 512
    projected: int = 64
    momentum: float = 0.97
    weak_noise: float = WEAK_NOISE
    strong_noise: float = 0.3

    @abc.abstractmethod
    def similarity_loss(self, seen: Seen, guesses: Distributions, memory: Memory) -> Array:
        """The second term, given the smoothed guesses."""

    @abc.abstractmethod
    def remembered(self, seen: Seen) -> Memory: ...

    def validate(self) -> None:
        SemiSupervised.validate(self)
        require(self.smoothing < 1, "The method's smoothing must be below 1.")
        for name in ("temperature", "memory", "projected"):
            require(getattr(self, name) > 0, f"The method's {name} must be above 0.")

    def init(self, num_classes: int) -> Any:
        raise UserError(f"{type(self).__name__} projects the features; call `init_with_width`.")

    def init_with_width(
        self, class_prior: ClassPrior, num_unlabeled: int, width: int, key: PRNGKeyArray
    ) -> Trainable:
        first, second = jax.random.split(key)
        draw = jax.nn.initializers.he_normal()
        weights = {
            "hidden": draw(first, (width, _HIDDEN)),
            "bias": jnp.zeros(_HIDDEN),
            "output": draw(second, (_HIDDEN, self.projected)),
        }
        memory = Memory(*(jnp.zeros((self.memory, n)) for n in (self.projected, len(class_prior))))
        prior = {name: jnp.array(class_prior, jnp.float32) for name in ("prior", "mean_guess")}
        return Trainable(weights, prior | {"memory": memory})

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Trainable,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        head, kept = state
        weak_key, labeled_key, *keys = jax.random.split(key, 2 + len(self.view_names))
        labeled = views.training_features(model, batch.labeled, self.weak_noise, labeled_key)
        strong = [
            views.training_features(model, batch.view(name), self.strong_noise, each)
            for name, each in zip(self.view_names, keys, strict=True)
        ]
        assert batch.unlabeled is not None
        weak = views.guess_features(model, batch.unlabeled, self.weak_noise, weak_key)

        plain, memory = self.guesses(model.classify(weak), batch), kept["memory"]
        mean_guess = running_mean(kept["mean_guess"], plain.mean(0), self.momentum)
        aligned = ops.align(plain, (mean_guess + 1e-6) / kept["prior"])
        fixed = jax.lax.stop_gradient([_projected(head, each) for each in (labeled, weak)])
        seen = Seen(
            Memory(fixed[0], jax.nn.one_hot(batch.labels, plain.shape[1])),
            Memory(fixed[1], aligned),
            [_projected(head, each) for each in strong],
        )
        nearby = jax.nn.softmax(memory.likeness(fixed[1], self.temperature)) @ memory.classes
        guesses = (1 - self.smoothing) * aligned + self.smoothing * nearby
        guesses /= guesses.sum(1, keepdims=True)  # an empty memory adds nothing

        weights = confident(guesses, self.threshold)
        similarity = self.similarity_loss(seen, guesses, memory)
        unlabeled = jnp.mean(weights * ops.cross_entropy(model.classify(strong[0]), guesses))
        unlabeled += self.similarity_weight * similarity
        supervised = labeled_loss(model.classify(labeled), batch)
        kept = kept | {"mean_guess": mean_guess, "memory": memory.including(self.remembered(seen))}
        state = Trainable(head, kept)
        outcome = self.outcome(supervised, unlabeled, state, progress, similarity_loss=similarity)
        return with_guesses(outcome, plain, weights, guesses)


def _projected(head: dict[str, Array], features: Features) -> Points:
    flat = features.reshape(len(features), -1).astype(jnp.float32)
    points = jax.nn.relu(flat @ head["hidden"] + head["bias"]) @ head["output"]
    return points * jax.lax.rsqrt(jnp.square(points).sum(1, keepdims=True) + 1e-8)
