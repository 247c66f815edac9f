"""The interface of a method, and the parts of a loss that all methods share."""

import abc
import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import AnyArray, Batch
from mixmatch_jax.errors import require
from mixmatch_jax.models.interface import Logits, Model
from mixmatch_jax.task import KINDS, SINGLE, Task

UNUSED = -1

Metrics = dict[str, Float[Array, "..."]]
Distributions = Float[Array, "batch *outputs classes"]
ClassPrior = Float[AnyArray, " classes"]
"""Each class's fraction of the labels."""


class Outcome(NamedTuple):
    """What `Method.loss` returns.

    Attributes:
        loss: the value to minimise.
        state: the method's state for the next step.
        metrics: values for the metrics log.
        guesses: the class that each unlabelled example was trained towards, or `UNUSED`. It serves
            diagnostics only.
    """

    loss: Float[Array, ""]
    state: Any
    metrics: Metrics
    guesses: Int[Array, " unlabeled"] | None = None


class Trainable(NamedTuple):
    """The state of a method that has weights of its own, such as a projection head.

    The run's optimizer trains `weights`, whatever `loss` returns for them. They are saved in
    checkpoints, and are no part of the model.
    """

    weights: dict[str, Array]
    rest: Any = None


class Objective(Protocol):
    """A loss with its state: a `Method`, or the like for pre-training or GPT-2, which keep none."""

    def init(self, num_classes: int) -> Any:
        return {}

    def loss(
        self, model: Any, teacher: Any, state: Any, batch: Any, progress: Array, key: PRNGKeyArray
    ) -> Outcome: ...


@dataclasses.dataclass(slots=True)
class Method(abc.ABC):
    """A way to train: a dataclass of hyperparameters with a pure `loss`.

    Anything that adapts during a run, such as a running mean, belongs in the state that `init`
    creates and `loss` updates.
    """

    uses_unlabeled: ClassVar[bool] = False
    """Whether batches must have an unlabelled part."""
    uses_groups: ClassVar[bool] = False
    """Whether unlabelled examples of one sentence must be batched together, in `Batch.groups`."""
    uses_rows: ClassVar[bool] = False
    """Whether it needs `Batch.rows`: each unlabelled example's index in the unlabelled set."""
    has_memory: ClassVar[bool] = False
    """Whether its state holds examples of earlier batches, which no devices can average."""
    kinds: ClassVar[Collection[str]] = (SINGLE,)
    """The kinds of task that it can learn, of "single", "multiple" and "soft"."""
    average_decay: ClassVar[float] = 0.0
    """The decay of the weights' moving average, unless the run sets `optimizer.average_decay`."""
    anchor = 0.0
    """The weight of `Batch.anchor` in its guesses. `Guessing` makes this a hyperparameter."""

    @property
    def view_names(self) -> tuple[str, ...]:
        """The augmented views that it reads with `Batch.view`, besides the two weak ones."""
        return ()

    def require_can_learn(self, task: Task) -> None:
        """Raises `UserError` if the method cannot learn this kind of task."""
        require(
            task.kind in self.kinds,
            f"{type(self).__name__} cannot learn {KINDS[task.kind]}; use a method that can, such "
            "as supervised, mixmatch, mean_teacher or fixmatch.",
        )

    def validate(self) -> None:
        """Raises `UserError` for a hyperparameter out of range. Override it to change a range."""
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if choices := field.metadata.get("choices"):
                require(
                    value in choices, f"The method's {name} is {value!r}; use one of {choices}."
                )
            if not isinstance(value, int | float):
                continue
            require(value >= 0, f"The method's {name} is {value}; use 0 or more.")
            if name in ("ramp", "warmup", "threshold", "momentum"):
                require(value <= 1, f"The method's {name} is {value}; use 0 to 1.")
            if name in ("alpha", "views"):
                require(value > 0, f"The method's {name} must be above 0.")

    def reads_unlabeled_at(self, progress: float) -> bool:
        """Whether unlabelled examples can affect the loss at this point of a run."""
        return self.uses_unlabeled

    def init(self, num_classes: int) -> Any:
        """The state before the first step: a tree of arrays, saved with every checkpoint."""
        return {}

    def init_for(self, class_prior: ClassPrior, num_unlabeled: int) -> Any:
        """Like `init`, for a state that depends on the data."""
        return self.init(len(class_prior))

    def init_with_width(
        self, class_prior: ClassPrior, num_unlabeled: int, width: int, key: PRNGKeyArray
    ) -> Any:
        """Like `init_for`, with the length of an example's flattened features, and a random key.

        The trainer calls this one.
        """
        return self.init_for(class_prior, num_unlabeled)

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
            teacher: the model with averaged weights, or with the current ones if the run keeps no
                average.
            state: what `init` or the step before returned.
            batch: labelled examples, and unlabelled ones if the method uses them.
            progress: the fraction of the run that is done, from 0 to 1.
            key: this step's randomness.
        """


@dataclasses.dataclass(slots=True)
class Guessing(Method):
    """A method that trains on guesses (pseudo-labels) for the unlabelled examples.

    Attributes:
        anchor: the weight with which an anchor model's logits are added to those of each guess. The
            anchor is the run's teacher, or else a model trained on the labels alone. It keeps the
            guesses from drifting towards clusters that are not the classes. 0 means no anchor.
    """

    uses_unlabeled: ClassVar[bool] = True

    anchor: float = dataclasses.field(default=0.0, kw_only=True)

    def guesses(self, logits: Logits, batch: Batch) -> Distributions:
        """Turns the unlabelled examples' logits into guesses, with the anchor and no gradient."""
        if self.anchor:
            require(batch.anchor is not None, "A method with an anchor needs `Batch.anchor`.")
            logits += self.anchor * jnp.asarray(batch.anchor)
        return jax.nn.softmax(as_choices(jax.lax.stop_gradient(logits), batch))


@dataclasses.dataclass(slots=True)
class SemiSupervised(Guessing):
    """A method whose loss is a labelled loss plus λ_U times an unlabelled loss.

    Attributes:
        unlabeled_weight: λ_U, once the ramp is over.
        warmup: the fraction of the run, at its start, that trains on labelled examples only.
        ramp: the fraction of the run, after the warm-up, over which λ_U rises linearly from 0.
    """

    unlabeled_weight: float = 1.0
    warmup: float = 0.0
    ramp: float = 0.0

    def reads_unlabeled_at(self, progress: float) -> bool:
        started = progress > self.warmup if self.ramp else progress >= self.warmup
        return started and self.unlabeled_weight > 0

    def weight_at(self, progress: Float[Array, ""]) -> Float[Array, ""]:
        """λ_U at this point of the run."""
        ramped = ops.ramp_up(progress - self.warmup, self.ramp)
        return jnp.where(progress >= self.warmup, self.unlabeled_weight * ramped, 0)

    def outcome(
        self,
        labeled: Float[Array, ""],
        unlabeled: Float[Array, ""],
        state: Any,
        progress: Float[Array, ""],
        **metrics: Float[Array, ""],
    ) -> Outcome:
        """The total of the two losses, with each as a metric."""
        metrics = {"labeled_loss": labeled, "unlabeled_loss": unlabeled, **metrics}
        return Outcome(labeled + self.weight_at(progress) * unlabeled, state, metrics)


def mixing_site() -> Any:
    """The dataclass field for `site`, which says at which stage of the model mixup acts."""
    return dataclasses.field(default="features", metadata={"choices": ("features", "embeddings")})


def as_choices(logits: Logits, batch: Batch) -> Float[Array, "batch *outputs classes"]:
    """The logits in a form that a softmax over the last axis suits, whatever the kind of task.

    With one label per row they are unchanged. Where each class has a sigmoid, its logit z becomes
    (0, z) for (absent, present), whose softmax is that sigmoid. So one loss serves every task.
    """
    return logits if batch.labels.ndim == 1 else jnp.stack([jnp.zeros_like(logits), logits], -1)


def label_targets(batch: Batch, num_classes: int) -> Distributions:
    """The batch's labels as target distributions, in the shape that `as_choices` gives."""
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
    """Adds the guesses and their diagnostics to an outcome.

    `guess_share`, each class's fraction of the guesses in use, shows a collapse to one class early.

    Args:
        guesses: the predicted distributions, before any sharpening.
        weights: each guess's weight in the loss. Unset, 1.
        targets: what was trained towards. Unset, the guesses.
    """
    weights = jnp.ones(guesses.shape[:-1]) if weights is None else weights
    targets = guesses if targets is None else targets
    metrics = {"guess_used": weights.mean()}
    if guesses.ndim == 3:  # with a sigmoid per class, only the likeliest class is reported
        guesses = targets = guesses[..., 1]
        weights = (weights * ops.harden(guesses) * (guesses > 0.5)).sum(-1)
    used = (weights[:, None] * ops.harden(targets)).sum(0)
    metrics["guess_share"] = used / jnp.maximum(used.sum(), 1e-9)
    metrics["guess_confidence"] = guesses.max(-1).mean()
    classes = jnp.where(weights >= 0.5, targets.argmax(-1), UNUSED)
    return outcome._replace(metrics=outcome.metrics | metrics, guesses=classes)
