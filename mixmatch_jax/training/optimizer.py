"""BertAdam, the optimizer of the original LXMERT."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mixmatch_jax.config import OptimizerConfig

_FIRST_DECAY, _SECOND_DECAY, _EPSILON = 0.9, 0.999, 1e-6


class Moments(NamedTuple):
    first: optax.Updates
    second: optax.Updates


def scale_by_uncorrected_moments() -> optax.GradientTransformation:
    """m / (√v + ε): Adam without its bias correction."""

    def init(weights: optax.Params) -> Moments:
        return Moments(optax.tree.zeros_like(weights), optax.tree.zeros_like(weights))

    def update(gradients: optax.Updates, moments: Any, _: Any = None) -> tuple[Any, Moments]:
        first = optax.tree.update_moment(gradients, moments.first, _FIRST_DECAY, 1)
        second = optax.tree.update_moment(gradients, moments.second, _SECOND_DECAY, 2)
        updates = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + _EPSILON), first, second)
        return updates, Moments(first, second)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def rate_schedule(config: OptimizerConfig, *, steps: int, width: int) -> optax.Schedule:
    """Linear from 0 to the peak over the warm-up, then linear to 0 at the end."""
    peak = 5e-5 * 768 / width if config.learning_rate is None else config.learning_rate

    def rate(step: Any) -> Any:
        progress = step / steps
        falling = (1 - progress) / (1 - config.warmup)
        return peak * (jnp.minimum(progress / config.warmup, falling) if config.warmup else falling)

    return rate


def bert_adam(
    config: OptimizerConfig, schedule: optax.Schedule, trains: Callable[[str], bool]
) -> optax.GradientTransformation:
    """Weights for which `trains` is false have no gradient, and get no state or decay."""
    update = optax.chain(
        # Not optax.clip_by_global_norm, which divides every element by the norm.
        optax.stateless(lambda gradients, _: _clipped(gradients, config.clip_norm)),
        scale_by_uncorrected_moments(),
        optax.add_decayed_weights(config.weight_decay),
        optax.scale_by_learning_rate(schedule),
    )
    return optax.masked(update, lambda weights: {name: trains(name) for name in weights})


def _clipped(gradients: optax.Updates, limit: float) -> optax.Updates:
    return optax.tree.scale(jnp.minimum(1, limit / optax.tree.norm(gradients)), gradients)
