"""Turning predictions into training targets."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def harden(scores: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """The one-hot vector of the highest score."""
    return jax.nn.one_hot(scores.argmax(-1), scores.shape[-1])


def sharpen(
    probabilities: Float[Array, "*batch classes"], temperature: float
) -> Float[Array, "*batch classes"]:
    """Sharpen(p, T)ᵢ = pᵢ^(1/T) / Σⱼ pⱼ^(1/T), the paper's equation 3. T = 0 gives `harden`."""
    if temperature == 0:
        return harden(probabilities)
    # In log space, since the powers underflow to 0/0 at low temperatures.
    return jax.nn.softmax(jnp.log(probabilities) / temperature)
