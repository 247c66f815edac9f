"""Matrix products that accumulate in float32, and use bfloat16 factors in the backward pass too.

Automatic differentiation would multiply by the float32 gradient of a product's result, at half the
speed. The custom backward pass avoids that, at the price that bfloat16 products have no
forward-mode derivative.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mixmatch_jax.models.int8 import Int8Kernel
from mixmatch_jax.runtime.precision import on_gpu

Matrices = Float[Array, "*batch rows columns"]
Axes = tuple[int, int]

_ROWS, _COLUMNS = -2, -1


def affine(
    inputs: Float[Array, "*batch inputs"],
    kernel: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"],
) -> Float[Array, "*batch outputs"]:
    """`inputs @ kernel + bias`, in the dtype of the inputs."""
    # cuBLAS adds the bias and rounds within the product, if the bias has the result's dtype.
    dtype = inputs.dtype if on_gpu() else jnp.float32
    outputs = product(inputs.reshape(-1, inputs.shape[-1]), kernel, dtype=dtype)
    # It is cast after broadcasting, so that its gradient is summed in float32.
    outputs += jnp.broadcast_to(bias, outputs.shape).astype(dtype)
    return outputs.reshape(*inputs.shape[:-1], -1).astype(inputs.dtype)


def product(
    left: Matrices, right: Matrices, *, transposed: bool = False, dtype: DTypeLike = jnp.float32
) -> Matrices:
    """`left @ right`, or `left @ right.mT`, as `dtype`. Both factors get `left`'s dtype."""
    if isinstance(right, Int8Kernel):
        return right.applied_to(left).astype(dtype)
    batch = jnp.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (jnp.broadcast_to(each, batch + each.shape[-2:]) for each in (left, right))
    multiply = _product if left.dtype == jnp.float32 else _low_precision_product
    return multiply(left, right, (_COLUMNS, _COLUMNS if transposed else _ROWS), dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _product(left: Matrices, right: Matrices, summed: Axes, dtype: DTypeLike) -> Matrices:
    """The product that contracts axis `summed[0]` of `left` with axis `summed[1]` of `right`."""
    right = right.astype(left.dtype)
    # Accelerators round float32 factors unless asked for full precision.
    precision = "highest" if left.dtype == jnp.float32 else "default"
    if left.dtype != jnp.float32 and jax.default_backend() == "cpu":
        # On a CPU, XLA falls back to float32 for a factor that is not row-major and, before
        # JAX 0.12, for a contraction over the left factor's rows.
        if summed[0] == _ROWS and jax.__version_info__ < (0, 12):
            left, summed = left.mT, (_COLUMNS, summed[1])
        left, right = _row_major(left), _row_major(right)
    axes, batch = ((left.ndim + summed[0],), (left.ndim + summed[1],)), tuple(range(left.ndim - 2))
    # A GPU sums in float32 whatever the result's dtype, and a narrow result saves memory traffic.
    written = dtype if on_gpu() else jnp.float32
    dimensions = axes, (batch, batch)
    return jax.lax.dot_general(left, right, dimensions, precision, written).astype(dtype)


def _row_major(matrices: Matrices) -> Matrices:
    """Forces a row-major layout, since XLA cannot carry another one through this reshape.

    `with_layout_constraint` would say so directly, but in JAX 0.10 it gathers a sharded batch.
    """
    return jax.lax.optimization_barrier(matrices[None])[0]


def _forward(
    left: Matrices, right: Matrices, summed: Axes, dtype: DTypeLike
) -> tuple[Matrices, tuple]:
    rounded = right.astype(left.dtype)
    # The empty array carries the dtype that `right`'s gradient must have.
    return _product(left, rounded, summed, dtype), (left, rounded, jnp.zeros(0, right.dtype))


def _backward(summed: Axes, _: DTypeLike, kept: tuple, gradient: Matrices) -> tuple[Array, Array]:
    left, right, like_right = kept
    gradient = gradient.astype(left.dtype)
    transposed = summed[1] == _COLUMNS
    of_left = _product(gradient, right, (_COLUMNS, _ROWS if transposed else _COLUMNS), left.dtype)
    factors = (gradient, left) if transposed else (left, gradient)
    return of_left, _product(*factors, (_ROWS, _ROWS), like_right.dtype)


_low_precision_product = jax.custom_vjp(_product, nondiff_argnums=(2, 3))
_low_precision_product.defvjp(_forward, _backward)
