"""BertAdam, the optimizer of the original LXMERT, or a user's own Optax transformation."""

import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.digests import digest_of_bytes
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.tuned_towers import TUNED

_ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-6)
# BertAdam has no bias correction. Optax's Adam has none either if it is told that it is this late.
_LATE_STEP = 2**30

Scalar = Float[Array, ""]
Tensor = Float[Array, "*shape"]


class Moments(NamedTuple):
    first: Tensor
    second: Tensor


class AdamState(NamedTuple):
    step: Int[Array, ""]
    moments: dict[str, Moments]


def rate_schedule(config: OptimizerConfig, *, steps: int, width: int) -> optax.Schedule:
    """The learning rate: a linear rise from 0 over the warm-up, then a linear fall to 0."""
    peak = 5e-5 * 768 / width if config.learning_rate is None else config.learning_rate
    if steps == 1:  # the warm-up would give the only step a rate of 0
        return optax.constant_schedule(peak)

    def rate(step: Any) -> Any:
        progress = step / steps
        falling = (1 - progress) / (1 - config.warmup)
        return peak * (jnp.minimum(progress / config.warmup, falling) if config.warmup else falling)

    return rate


def transformation_of(
    config: OptimizerConfig, schedule: optax.Schedule, model: Blueprint
) -> optax.GradientTransformationExtraArgs:
    """BertAdam or the user's transformation, which then sees only the weights that are trained."""
    if config.transformation is None:
        return optax.with_extra_args_support(bert_adam(config, schedule, model))
    made = config.transformation if config.has_own_rate else config.transformation(schedule)
    require(
        isinstance(made, optax.GradientTransformation),
        f"optimizer.transformation returned {made!r}; return an Optax transformation.",
    )
    custom = optax.with_extra_args_support(made)

    def trained(tree: Any) -> Any:
        return {name: array for name, array in tree.items() if model.trains(name)}

    def update(gradients: Any, state: Any, weights: Any = None, **extra: Any) -> tuple[Any, Any]:
        updates, state = custom.update(trained(gradients), state, trained(weights), **extra)
        return _zeros_for_untrained(gradients, model) | updates, state  # type: ignore[operator]

    return optax.GradientTransformationExtraArgs(
        lambda weights: custom.init(trained(weights)),  # type: ignore[arg-type]
        update,  # type: ignore[arg-type]
    )


def transformation_digest(config: OptimizerConfig, model: Blueprint) -> str:
    """A hash of the traced update. A transformation has no readable settings to compare."""
    transformation = transformation_of(config, lambda step: 1.0 * step, model)

    def first_update(weights: Weights, loss: Scalar) -> Any:
        return transformation.update(weights, transformation.init(weights), weights, value=loss)

    traced = jax.make_jaxpr(first_update)(model.abstract_weights, 0.0)
    text = re.sub(r" at 0x\w+", "", str(traced))
    constants = [each for each in traced.consts if jnp.issubdtype(each.dtype, np.number)]
    return digest_of_bytes(text, *(np.asarray(each).tobytes() for each in constants))


def _zeros_for_untrained(gradients: Weights, model: Blueprint) -> Weights:
    return {
        name: jnp.zeros_like(each) for name, each in gradients.items() if not model.trains(name)
    }


def bert_adam(
    config: OptimizerConfig, schedule: optax.Schedule, model: Blueprint
) -> optax.GradientTransformation:
    """w ← w − rate · (m / (√v + ε) + decay · w) on clipped gradients, with no bias correction.

    Weights that the model does not train stay as they are, and have no moments.
    """

    def init(weights: Any) -> Any:
        moments = {
            name: Moments(jnp.zeros_like(array), jnp.zeros_like(array))
            for name, array in weights.items()
            if model.trains(name)
        }
        return AdamState(jnp.zeros((), jnp.int32), moments)

    def update(gradients: Any, state: Any, weights: Any = None) -> tuple[Any, Any]:
        norm = global_norm({name: gradients[name] for name in state.moments})
        clipping, rate = jnp.minimum(1, config.clip_norm / norm), schedule(state.step)
        updates, moments = _zeros_for_untrained(gradients, model), {}
        for name, old in state.moments.items():
            depth = model.layers_above(name) if config.layer_decay < 1 else 0
            layer_rate = rate * config.layer_decay**depth
            if name.startswith(TUNED):
                layer_rate *= config.tower_rate
            settings = clipping, layer_rate, config.weight_decay
            updates[name], moments[name] = _update(gradients[name], old, weights[name], *settings)
        return updates, AdamState(state.step + 1, moments)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def global_norm(gradients: Weights) -> Scalar:
    return jnp.sqrt(jnp.stack([_sum_of_squares(array) for array in gradients.values()]).sum())


# These two functions have their own `jit`, so that they are traced once per shape and not once per
# weight. One Optax chain over all the weights runs no faster, and takes seconds longer to compile.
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
    adam = optax.ScaleByAdamState(jnp.int32(_LATE_STEP), *moments)
    direction: Any
    direction, (_, first, second) = _ADAM.update(clipping * gradient, adam)  # type: ignore[misc]
    decayed = optax.add_decayed_weights(decay)
    direction, _ = decayed.update(direction, decayed.init(weight), weight)
    return -rate * direction, Moments(first, second)
