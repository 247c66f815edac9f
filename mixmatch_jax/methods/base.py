"""The interface of a method, and the parts that methods share."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.models.interface import Logits, Model, logits_of
from mixmatch_jax.ops import harden

Metrics = dict[str, Float[Array, "..."]]
Distributions = Float[Array, "batch classes"]


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    state: Any
    metrics: Metrics


@dataclasses.dataclass(slots=True)
class Method(abc.ABC):
    """Hyperparameters and a pure loss. Whatever adapts during a run lives in `state`."""

    uses_unlabeled: ClassVar[bool] = False

    def validate(self) -> None:  # noqa: B027
        """Raises `UserError` for a hyperparameter out of range."""

    def init(self, num_classes: int) -> Any:
        """The state before the first step: a tree of arrays, saved with every checkpoint."""
        return {}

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


def one_hot_labels(batch: Batch, logits: Logits) -> Distributions:
    return jax.nn.one_hot(batch.labels, logits.shape[-1])


def guess(model: Model, inputs: Inputs) -> Distributions:
    """Class probabilities without dropout or gradient."""
    return jax.lax.stop_gradient(jax.nn.softmax(logits_of(model, inputs)))


def guess_metrics(guesses: Distributions) -> Metrics:
    """Each class's share of the guesses shows a collapse to one class as it happens."""
    return {"guess_share": harden(guesses).mean(0), "guess_confidence": guesses.max(-1).mean()}
