"""Turning a count of floating-point operations into a time on this machine."""

import functools
import time

import jax
import jax.numpy as jnp

# Besides its matrix products, a transformer spends about a fifth of its time on other things.
_EFFICIENCY = 0.8


def seconds_for(operations: float, dtype: str) -> float:
    return operations and operations / (_EFFICIENCY * _operations_per_second(dtype))


def in_words(seconds: float) -> str:
    """Such as "0.05 seconds", "12 minutes" or "3.5 hours"."""
    size, unit = (3600, "hours") if seconds > 6000 else (60, "minutes")
    size, unit = (1, "seconds") if seconds < 100 else (size, unit)
    return f"{max(0.001, float(f'{seconds / size:.2g}')):,g} {unit}"


@functools.cache
def _operations_per_second(dtype: str) -> float:
    """The speed of a product of the size that a transformer's layers have."""
    left, right = jnp.ones((512, 768), dtype), jnp.ones((768, 3072), dtype)
    sums = jnp.int32 if dtype == "int8" else jnp.float32
    multiply = jax.jit(functools.partial(jnp.matmul, preferred_element_type=sums))

    def timed() -> float:
        start = time.perf_counter()
        multiply(left, right).block_until_ready()
        return time.perf_counter() - start

    return 2 * left.size * right.shape[1] / min(timed() for _ in range(4))
