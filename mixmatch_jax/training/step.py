"""One optimizer step, the same for every method."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Metrics, Objective, Outcome, Trainable
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.training.optimizer import global_norm, rate_schedule, transformation_of

GUESSES = "guesses"
"""The key, among a step's metrics, of the class that was guessed for each unlabelled example."""
_OWN = "method/"  # begins the names of a method's own weights, among those that are trained


class TrainState(NamedTuple):
    """Everything that a checkpoint must hold for a run to resume as if never interrupted."""

    step: Int[Array, ""]
    seed: UInt32[Array, ""]  # not a constant, so that all seeds share one compiled step
    weights: Weights
    average: Weights | None
    optimizer: optax.OptState
    method: Any

    @property
    def evaluation_weights(self) -> Weights:
        """The weights for the teacher and for evaluation: the moving average, if there is one."""
        return self.average or self.weights


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model, an objective and an optimizer, as a pure `init` and a pure `step`.

    Attributes:
        steps: the length of the run, for the schedules.
        width: the model's width, which decides the default learning rate.
        gather: gathers sharded weights before the model uses them.
        method_state: the objective's initial state, where that depends on the data.
    """

    blueprint: Blueprint
    objective: Objective
    optimizer: OptimizerConfig
    steps: int
    width: int
    num_classes: int
    seed: int = 0
    gather: Callable[[Weights], Weights] = dict
    method_state: Any = None

    def init(self, weights: Weights) -> TrainState:
        if self.method_state is None:
            method_state = self.objective.init(self.num_classes)
        else:
            method_state = jax.tree.map(jnp.array, self.method_state)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            seed=jnp.asarray(np.uint32(self.seed)),
            weights=weights,
            average=jax.tree.map(jnp.copy, weights) if self.optimizer.average_decay else None,
            optimizer=self._transformation().init(_together(weights, method_state)),
            method=method_state,
        )

    @functools.cached_property
    def abstract_state(self) -> TrainState:
        return jax.eval_shape(self.init, self.blueprint.abstract_weights)

    def step(
        self, state: TrainState, batch: Any, axis_name: str | None = None
    ) -> tuple[TrainState, Metrics]:
        """One update. Under `jax.jit`, pass the global batch; under `jax.pmap`, the axis's name."""
        key = jax.random.fold_in(jax.random.key(state.seed), state.step)
        if axis_name:
            require(
                not any(getattr(self.objective, n, False) for n in ("uses_rows", "has_memory")),
                "pmap cannot average a method's state for each row; use jit.",
            )
            key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
        gradients, outcome = self._accumulated(state, batch, key)
        guesses = {} if outcome.guesses is None else {GUESSES: outcome.guesses}
        if axis_name:
            gradients, outcome = jax.lax.pmean(
                (gradients, outcome._replace(guesses=None)), axis_name
            )

        trained = _together(state.weights, state.method)
        updates, optimizer = self._transformation().update(
            gradients, state.optimizer, trained, value=outcome.loss
        )
        weights, method = _apart(optax.apply_updates(trained, updates), outcome.state)
        average: Any = state.average and optax.incremental_update(
            weights, state.average, self._average_step_size(state.step)
        )
        metrics = {
            "loss": outcome.loss,
            **outcome.metrics,
            **guesses,
            "gradient_norm": global_norm(gradients),
        }
        if not self.optimizer.has_own_rate:
            metrics["learning_rate"] = jnp.asarray(self._schedule()(state.step))
        state = TrainState(state.step + 1, state.seed, weights, average, optimizer, method)
        return state, metrics

    def initial_state(self, sharding: Sharding, weights: Weights) -> TrainState:
        state = self.init(sharding.put(weights))
        return jax.device_put(state, jax.tree.map(sharding.of_state, state))

    def compile_step(
        self, sharding: Sharding
    ) -> Callable[[TrainState, Any], tuple[TrainState, Metrics]]:
        """The jitted step that the loop runs. The state's buffers are donated to it."""
        shardings = jax.tree.map(sharding.of_state, self.abstract_state)
        return sharding.jit(
            dataclasses.replace(self, gather=sharding.gathered).step,
            in_shardings=(shardings, sharding.by_row),
            out_shardings=(shardings, sharding.replicated),
            donate_argnums=0,
        )

    def _gradients(self, state: TrainState, batch: Any, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        teacher = self.blueprint.bind(self.gather(state.evaluation_weights))
        progress = state.step / self.steps

        def loss(trained: Weights) -> tuple[Float[Array, ""], Outcome]:
            weights, method = _apart(trained, state.method)
            model = self.blueprint.bind(self.gather(weights))
            outcome = self.objective.loss(model, teacher, method, batch, progress, key)
            return outcome.loss, outcome

        trained = _together(state.weights, state.method)
        gradients, outcome = jax.grad(loss, has_aux=True)(trained)
        # Only the optimizer changes a method's weights.
        return gradients, outcome._replace(state=_apart(trained, outcome.state)[1])

    def _accumulated(self, state: TrainState, batch: Any, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        """The gradients, averaged over the microbatches."""
        parts = self.optimizer.microbatches
        if parts == 1:
            return self._gradients(state, batch, key)

        def add(carry: tuple[Any, Any], part: tuple[Any, PRNGKeyArray]) -> tuple[Any, Any]:
            total, method = carry
            gradients, outcome = self._gradients(state._replace(method=method), *part)
            total = optax.tree.add_scale(total, 1 / parts, gradients)
            return (total, outcome.state), outcome._replace(state=None)

        # Strided, so that each device keeps its own rows of every part.
        split = jax.tree.map(
            lambda x: x.reshape(len(x) // parts, parts, *x.shape[1:]).swapaxes(0, 1), batch
        )
        start = optax.tree.zeros_like(_together(state.weights, state.method)), state.method
        (total, method), each = jax.lax.scan(add, start, (split, jax.random.split(key, parts)))
        loss, metrics = jax.tree.map(lambda values: values.mean(0), (each.loss, each.metrics))
        guesses = None if each.guesses is None else each.guesses.T.ravel()
        return total, Outcome(loss, method, metrics, guesses)

    def _average_step_size(self, step: Int[Array, ""]) -> Float[Array, ""]:
        """1 - decay, bias-corrected so that the initial weights have no part in the average."""
        decay = self.optimizer.average_decay
        assert decay
        return (1 - decay) / -jnp.expm1((step + 1) * math.log(decay))

    def _schedule(self) -> optax.Schedule:
        return rate_schedule(self.optimizer, steps=self.steps, width=self.width)

    def _transformation(self) -> optax.GradientTransformationExtraArgs:
        return transformation_of(self.optimizer, self._schedule(), self.blueprint)


def _together(weights: Weights, method: Any) -> Weights:
    """The model's weights, and any that are in the method's state."""
    own = method.weights if isinstance(method, Trainable) else {}
    return weights | {_OWN + name: array for name, array in own.items()}


def _apart(trained: Any, method: Any) -> tuple[Any, Any]:
    """Undoes `_together`: the model's weights, and the method's state with its own."""
    if not isinstance(method, Trainable):
        return trained, method
    own = {name: trained[_OWN + name] for name in method.weights}
    weights = {name: array for name, array in trained.items() if not name.startswith(_OWN)}
    return weights, method._replace(weights=own)
