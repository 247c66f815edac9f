"""Products with a frozen kernel in 8-bit integers, which a recent CPU does twice as fast.

The kernel has a scale for each output, and the inputs get one for each row. So nothing is
calibrated, and a row's result does not depend on its batch. Cached weights and vectors rest on this
arithmetic, so see `weights/frozen.py` before changing it.
"""

import dataclasses
from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

_LARGEST = 127
_BLOCK = 32
_HADAMARD = np.float32(-1) ** np.bitwise_count(np.arange(_BLOCK)[:, None] & np.arange(_BLOCK))
"""A symmetric matrix of ±1, whose square is `_BLOCK` times the identity."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Int8Kernel:
    """A linear layer's rounded kernel, which `product` takes in place of the array."""

    values: Int8[Array, "inputs outputs"]
    scales: Float[Array, "1 outputs"]

    @staticmethod
    @jax.jit
    def of(kernel: Float[Array, "inputs outputs"]) -> "Int8Kernel":
        if _is_rotated(*kernel.shape):
            blocks = kernel.reshape(-1, _BLOCK, kernel.shape[1])
            rotated = jnp.matmul(_HADAMARD / _BLOCK, blocks, precision="highest")
            kernel = rotated.reshape(kernel.shape)
        return Int8Kernel(*_rounded(kernel, axis=0))

    def __getitem__(self, index: EllipsisType) -> "Int8Kernel":
        """Flax reads a variable as `variable[...]`."""
        return self

    def applied_to(self, rows: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        """`rows @ kernel`, in float32."""
        if _is_rotated(*self.values.shape):
            blocks, rotation = rows.reshape(-1, _BLOCK), _HADAMARD.astype(rows.dtype)
            rotated = jnp.matmul(blocks, rotation, preferred_element_type=jnp.float32)
            rows = rotated.reshape(rows.shape)
        values, scales = _rounded(rows.astype(jnp.float32), axis=1)
        sums = jnp.matmul(values, self.values, preferred_element_type=jnp.int32)
        return sums * scales * self.scales


def _is_rotated(inputs: int, outputs: int) -> bool:
    """Whether both factors are first rotated, in blocks of the inputs (Ashkboos et al. 2024).

    A few of an MLP's inputs are so large that they would leave the others few levels. A rotation
    spreads them out, and cancels in the product. Attention's square kernels do not repay its cost.
    """
    return inputs != outputs and inputs % _BLOCK == 0


def _rounded(
    matrix: Float[Array, "rows columns"], axis: int
) -> tuple[Int8[Array, "rows columns"], Float[Array, "#rows #columns"]]:
    """Zero stays exact. GELU's outputs are mostly near it, and a shared error would add up."""
    scales = jnp.abs(matrix).max(axis, keepdims=True) / _LARGEST + 1e-30
    return jnp.rint(matrix * (1 / scales)).astype(jnp.int8), scales
