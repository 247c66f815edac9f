"""Random perturbations of activations."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32


class Dropout:
    """Dropout for one forward pass: each call draws a new mask. Without a key it does nothing.

    A mask is a hash of each element's position, seeded from the key. That fuses into the
    surrounding arithmetic, where `jax.random.bernoulli` is a costly kernel of its own, and it
    gives the same mask however the array is sharded.
    """

    def __init__(self, rate: float, key: PRNGKeyArray | None) -> None:
        self._rate = rate
        self._seeds = None if key is None or rate == 0 else jax.random.bits(key, (2,), jnp.uint32)
        self._salts = np.random.default_rng(0)

    def __call__(self, array: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self._seeds is None:
            return array
        seeds = self._seeds ^ self._salts.integers(2**32, size=2, dtype=np.uint32)
        kept = _hashed_positions(array.shape, seeds) >= np.uint32(self._rate * 2**32)
        return jnp.where(kept, array * (1 / (1 - self._rate)), 0)


def _hashed_positions(shape: tuple[int, ...], seeds: UInt32[Array, "2"]) -> UInt32[Array, "*shape"]:
    """Uniform bits from MurmurHash3's finaliser, with a seed entering before each product."""
    bits = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape) + seeds[0]
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13) ^ seeds[1]) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
