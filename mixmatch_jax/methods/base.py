"""The interface of a method."""

import abc
import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import AnyArray, Batch
from mixmatch_jax.errors import require
from mixmatch_jax.models.interface import Logits, Model
from mixmatch_jax.tasks.task import KINDS, SINGLE, Task

UNUSED = -1

Metrics = dict[str, Float[Array, "..."]]
Distributions = Float[Array, "batch *outputs classes"]
Shares = Float[AnyArray, " classes"]


class Outcome(NamedTuple):
    """`guesses` holds the class that each unlabelled example was trained towards, or `UNUSED`."""

    loss: Float[Array, ""]
    state: Any
    metrics: Metrics
    guesses: Int[Array, " unlabeled"] | None = None


@dataclasses.dataclass(slots=True)
class Method(abc.ABC):
    """Hyperparameters and a pure loss. Whatever adapts during a run lives in `state`."""

    uses_unlabeled: ClassVar[bool] = False
    uses_groups: ClassVar[bool] = False
    """Whether unlabelled batches must hold whole groups."""
    uses_rows: ClassVar[bool] = False
    """Whether batches must say which rows of the pool their unlabelled examples are."""
    kinds: ClassVar[Collection[str]] = (SINGLE,)
    """The kinds of task that it can learn."""
    average_decay: ClassVar[float] = 0.0
    """For the teacher's weights, where the run sets no average of its own."""
    anchor = 0.0
    """The weight of `Batch.anchor` in its guesses. A method that guesses makes this a field."""

    @property
    def view_names(self) -> tuple[str, ...]:
        """The views that it reads with `Batch.view`, besides the two weak ones."""
        return ()

    def require_serves(self, task: Task) -> None:
        require(
            task.kind in self.kinds,
            f"{type(self).__name__} cannot learn {KINDS[task.kind]}; use a method that can, such "
            "as supervised, mixmatch, mean_teacher or fixmatch.",
        )

    def validate(self) -> None:
        """Raises `UserError` for a hyperparameter out of range. A subclass may allow others."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, int | float):
                require(value >= 0, f"The method's {field.name} is {value}; use 0 or more.")
            if field.name in ("ramp", "warmup", "threshold", "momentum"):
                require(value <= 1, f"The method's {field.name} is {value}; use 0 to 1.")
            if field.name in ("alpha", "views"):
                require(value > 0, f"The method's {field.name} must be above 0.")
            if choices := field.metadata.get("choices"):
                require(
                    value in choices,
                    f"The method's {field.name} is {value!r}; use one of {choices}.",
                )

    def reads_unlabeled_at(self, progress: float) -> bool:
        """Whether unlabelled examples can affect the loss at this point of a run."""
        return self.uses_unlabeled

    def init(self, num_classes: int) -> Any:
        """The state before the first step: a tree of arrays, saved with every checkpoint."""
        return {}

    def init_for(self, class_shares: Shares, pool_size: int) -> Any:
        """The same, given each class's share of the labels and the number of unlabelled rows."""
        return self.init(len(class_shares))

    @abc.abstractmethod
    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        """The loss of one batch.

        Args:
            model: the model to differentiate.
            teacher: the model with averaged weights, or the current ones if none are kept.
            state: what `init` or the step before returned.
            batch: labelled examples, and unlabelled ones if the method uses them.
            progress: the share of the run that is done, from 0 to 1.
            key: this step's randomness.
        """


@dataclasses.dataclass(slots=True)
class Guessing(Method):
    """A method that guesses the labels of unlabelled examples.

    Attributes:
        anchor: this many times a fixed labelled-only model's logits are added to those of a guess,
            which keeps the guesses from drifting towards clusters that are not the classes.
    """

    uses_unlabeled: ClassVar[bool] = True

    anchor: float = dataclasses.field(default=0.0, kw_only=True)

    def guesses(self, logits: Logits, batch: Batch) -> Distributions:
        """From the model's logits of the unlabelled examples. No gradient passes."""
        if self.anchor:
            require(batch.anchor is not None, "A method with an anchor needs `Batch.anchor`.")
            logits += self.anchor * jnp.asarray(batch.anchor)
        return jax.nn.softmax(as_choices(jax.lax.stop_gradient(logits), batch))


@dataclasses.dataclass(slots=True)
class SemiSupervised(Guessing):
    """A labelled loss plus a weighted unlabelled one.

    Attributes:
        unlabeled_weight: λ_U.
        warmup: the share of the run that trains on labelled examples only.
        ramp: the share of the run, after that, over which λ_U rises from 0.
    """

    unlabeled_weight: float = 1.0
    warmup: float = 0.0
    ramp: float = 0.0

    def reads_unlabeled_at(self, progress: float) -> bool:
        started = progress > self.warmup if self.ramp else progress >= self.warmup
        return started and self.unlabeled_weight > 0

    def weight_at(self, progress: Float[Array, ""]) -> Float[Array, ""]:
        ramped = ops.ramp_up(progress - self.warmup, self.ramp)
        return jnp.where(progress >= self.warmup, self.unlabeled_weight * ramped, 0)


def mixing_site() -> Any:
    """The field that says where a method mixes."""
    return dataclasses.field(default="features", metadata={"choices": ("features", "embeddings")})


def as_choices(logits: Logits, batch: Batch) -> Float[Array, "batch *outputs classes"]:
    """Logits for a softmax over the last axis, so that one loss serves every kind of task.

    Where each class has a sigmoid, that is a choice of two: the class is absent, or present.
    """
    return logits if batch.labels.ndim == 1 else jnp.stack([jnp.zeros_like(logits), logits], -1)


def label_targets(batch: Batch, num_classes: int) -> Distributions:
    """The labels as distributions over those choices."""
    if batch.labels.ndim == 1:
        return jax.nn.one_hot(batch.labels, num_classes)
    return jnp.stack([1 - batch.labels, batch.labels], -1)


def labeled_loss(logits: Logits, batch: Batch) -> Float[Array, ""]:
    """Cross-entropy or, as in LXMERT's VQA, the sum of the classes' binary cross-entropies."""
    targets = label_targets(batch, logits.shape[-1])
    return ops.row_mean(ops.cross_entropy(as_choices(logits, batch), targets))


def with_guesses(
    outcome: Outcome,
    guesses: Distributions,
    weights: Float[Array, "batch *outputs"] | None = None,
    targets: Distributions | None = None,
) -> Outcome:
    """Adds the diagnostics. Each class's share shows a collapse to one class as it happens."""
    weights = jnp.ones(guesses.shape[:-1]) if weights is None else weights
    targets = guesses if targets is None else targets
    metrics = {"guess_used": weights.mean()}
    if guesses.ndim == 3:  # of a row's sigmoids, the likeliest class stands for all
        guesses = targets = guesses[..., 1]
        weights = (weights * ops.harden(guesses) * (guesses > 0.5)).sum(-1)
    used = (weights[:, None] * ops.harden(targets)).sum(0)
    metrics["guess_share"] = used / jnp.maximum(used.sum(), 1e-9)
    metrics["guess_confidence"] = guesses.max(-1).mean()
    classes = jnp.where(weights >= 0.5, targets.argmax(-1), UNUSED)
    return outcome._replace(metrics=outcome.metrics | metrics, guesses=classes)
