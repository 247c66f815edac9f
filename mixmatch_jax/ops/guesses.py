"""Turning predictions into training targets."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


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


def align(
    probabilities: Float[Array, "*batch classes"], typical: Float[Array, " classes"]
) -> Float[Array, "*batch classes"]:
    """Divides by the typical prediction and renormalises, which undoes a bias towards a class."""
    ratios = probabilities / typical
    return ratios / ratios.sum(-1, keepdims=True)


def as_if_balanced(
    amounts: Float[Array, " classes"], shares: Float[Array, " classes"]
) -> Float[Array, " classes"]:
    """Each class's amount if it were as common as the class with the most, and at most that one's.

    Without the limit, a rare class whose share is underestimated would dwarf all the others.
    """
    return jnp.minimum(amounts * (shares[amounts.argmax()] / shares), amounts.max())


def group_means(
    values: Float[Array, "batch classes"], groups: Int[Array, " batch"]
) -> Float[Array, "batch classes"]:
    """For each example, the mean over the examples of its group."""
    together = groups[:, None] == groups[None, :]
    return jnp.where(together[..., None], values, 0).sum(1) / together.sum(1, keepdims=True)
