"""BertAdam, the optimizer of the original LXMERT."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.models.blueprint import Weights

_FIRST_DECAY, _SECOND_DECAY, _EPSILON = 0.9, 0.999, 1e-6

Scalar = Float[Array, ""]
Tensor = Float[Array, "*shape"]


class Layered(Protocol):
    def trains(self, name: str) -> bool: ...

    def layers_above(self, name: str) -> int: ...


class Moments(NamedTuple):
    first: Tensor
    second: Tensor


class AdamState(NamedTuple):
    step: Int[Array, ""]
    moments: dict[str, Moments]


def rate_schedule(config: OptimizerConfig, *, steps: int, width: int) -> optax.Schedule:
    """Linear from 0 to the peak over the warm-up, then linear to 0 at the end."""
    peak = 5e-5 * 768 / width if config.learning_rate is None else config.learning_rate

    def rate(step: Any) -> Any:
        progress = step / steps
        falling = (1 - progress) / (1 - config.warmup)
        return peak * (jnp.minimum(progress / config.warmup, falling) if config.warmup else falling)

    return rate


def bert_adam(
    config: OptimizerConfig, schedule: optax.Schedule, model: Layered
) -> optax.GradientTransformation:
    """w ← w − rate · (m / (√v + ε) + decay · w) on clipped gradients, with no bias correction.

    Weights that the model does not train have no gradient, and get neither moments nor decay.
    """

    def init(weights: Any) -> Any:
        moments = {
            name: Moments(jnp.zeros_like(array), jnp.zeros_like(array))
            for name, array in weights.items()
            if model.trains(name)
        }
        return AdamState(jnp.zeros((), jnp.int32), moments)

    def update(gradients: Any, state: Any, weights: Any = None) -> tuple[Any, Any]:
        clipping = jnp.minimum(1, config.clip_norm / global_norm(gradients))
        rate = schedule(state.step)
        updates, moments = dict(gradients), {}
        for name, old in state.moments.items():
            own_rate = rate * config.layer_decay ** model.layers_above(name)
            settings = clipping, own_rate, config.weight_decay
            updates[name], moments[name] = _update(gradients[name], old, weights[name], *settings)
        return updates, AdamState(state.step + 1, moments)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def global_norm(gradients: Weights) -> Scalar:
    return jnp.sqrt(jnp.stack([_sum_of_squares(array) for array in gradients.values()]).sum())


# Each has its own `jit` so that it is traced once per shape, not once per weight.
@jax.jit
def _sum_of_squares(array: Tensor) -> Scalar:
    return jnp.square(array).sum()


@jax.jit
def _update(
    gradient: Tensor,
    moments: Moments,
    weight: Tensor,
    clipping: Scalar,
    rate: Scalar,
    decay: Scalar,
) -> tuple[Tensor, Moments]:
    gradient = clipping * gradient
    first = _FIRST_DECAY * moments.first + (1 - _FIRST_DECAY) * gradient
    second = _SECOND_DECAY * moments.second + (1 - _SECOND_DECAY) * jnp.square(gradient)
    return -rate * (first / (jnp.sqrt(second) + _EPSILON) + decay * weight), Moments(first, second)
