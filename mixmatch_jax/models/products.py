"""Matrix products that sum in float32, and keep to bfloat16 factors in the backward pass too.

Left to itself, differentiation multiplies by the float32 gradient of a product's result, at half
the speed. The price of a backward pass of our own is that bfloat16 has no forward-mode derivative.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Matrices = Float[Array, "*batch rows columns"]

_ROWS, _COLUMNS = -2, -1


def product(left: Matrices, right: Matrices, *, transposed: bool = False) -> Matrices:
    """`left @ right`, or `left @ right.mT`, in float32 from factors of `left`'s dtype."""
    batch = jnp.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (jnp.broadcast_to(each, batch + each.shape[-2:]) for each in (left, right))
    multiply = _product if left.dtype == jnp.float32 else _rounding_product
    return multiply(left, right, (_COLUMNS, _COLUMNS if transposed else _ROWS))


@functools.partial(jax.jit, static_argnums=2)
def _product(left: Matrices, right: Matrices, summed: tuple[int, int]) -> Matrices:
    """`summed` names the axis of each factor that is summed over."""
    right = right.astype(left.dtype)
    # Accelerators round float32 factors unless asked for full precision.
    precision = "highest" if left.dtype == jnp.float32 else "default"
    if left.dtype != jnp.float32 and jax.default_backend() == "cpu":
        # There XLA goes back to float32 for a factor that is not stored row by row and, before
        # JAX 0.12, for a sum over the left factor's rows.
        if summed[0] == _ROWS and jax.__version_info__ < (0, 12):
            left, summed = left.mT, (_COLUMNS, summed[1])
        left, right = _by_row(left), _by_row(right)
    axes, batch = ((left.ndim + summed[0],), (left.ndim + summed[1],)), tuple(range(left.ndim - 2))
    return jax.lax.dot_general(left, right, (axes, (batch, batch)), precision, jnp.float32)


def _by_row(matrices: Matrices) -> Matrices:
    """The compiler cannot carry another memory layout through this change of shape.

    `with_layout_constraint` would say so directly, but in JAX 0.10 it gathers a sharded batch.
    """
    return jax.lax.optimization_barrier(matrices[None])[0]


def _forward(left: Matrices, right: Matrices, summed: tuple[int, int]) -> tuple[Matrices, tuple]:
    rounded = right.astype(left.dtype)
    return _product(left, rounded, summed), (left, rounded, jnp.zeros(0, right.dtype))


def _backward(summed: tuple[int, int], kept: tuple, gradient: Matrices) -> tuple[Array, Array]:
    left, right, like_right = kept
    gradient = gradient.astype(left.dtype)
    transposed = summed[1] == _COLUMNS
    of_left = _product(gradient, right, (_COLUMNS, _ROWS if transposed else _COLUMNS))
    of_right = _product(*((gradient, left) if transposed else (left, gradient)), (_ROWS, _ROWS))
    return of_left.astype(left.dtype), of_right.astype(like_right.dtype)


_rounding_product = jax.custom_vjp(_product, nondiff_argnums=(2,))
_rounding_product.defvjp(_forward, _backward)
