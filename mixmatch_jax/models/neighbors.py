"""Which of a picture's regions are near each other, from their boxes alone.

A region that covers the whole picture has no place in it, so it is a neighbour of all the others.
The masks are floats, as mixup mixes them. A region counts for others by its mask.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Boxes = Float[Array, "*batch regions 4"]
Mask = Float[Array, "*batch regions"]
Edges = Float[Array, "*batch regions regions"]
"""How much each row's region reads each column's. No region has an edge to itself."""

_ROUNDING = 1e-5  # as a share of the picture's side


class Window(NamedTuple):
    """`offsets` is one-hot: how many columns, and how many rows, one region lies from another."""

    edges: Edges
    offsets: Float[Array, "*batch regions regions 2 side"]


def nearest(boxes: Boxes, mask: Mask, count: int) -> Edges:
    """Links two regions if either is among the other's `count` nearest, by their centres.

    Regions that tie for the last place are all taken, so that their order does not matter.
    """
    placed = (mask > 0) & ~_is_whole(boxes)
    candidates = placed[..., :, None] & placed[..., None, :] & _others(mask)
    distances = jnp.where(candidates, jnp.linalg.norm(_displacements(boxes), axis=-1), jnp.inf)
    reach = jnp.sort(distances)[..., :count][..., -1:]
    near = candidates & (distances <= reach + _ROUNDING)
    return _edges(near | near.mT, boxes, mask)


def window_side(neighbors: int) -> int:
    """Of the smallest square around a cell that holds so many others: 3 for 8, and 5 for 24."""
    return (math.isqrt(neighbors) + 1) | 1


def window(boxes: Boxes, mask: Mask, side: int) -> Window:
    """Around each region lies a square of cells of its own size, which on a grid are the grid's.

    Another region belongs to the cell that holds its centre.
    """
    sizes = jnp.maximum(boxes[..., 2:] - boxes[..., :2], _ROUNDING)
    cells = jnp.round(_displacements(boxes) / sizes[..., :, None, :]).astype(int)
    placed = ~_is_whole(boxes)
    both_placed = placed[..., :, None] & placed[..., None, :]
    offsets = jax.nn.one_hot(cells + side // 2, side) * both_placed[..., None, None]
    return Window(_edges(offsets.any(-1).all(-1), boxes, mask), offsets)


def with_loops(edges: Edges) -> Edges:
    return edges + jnp.eye(edges.shape[-1])


def _edges(linked: Bool[Array, "*batch regions regions"], boxes: Boxes, mask: Mask) -> Edges:
    whole = _is_whole(boxes)
    linked |= whole[..., :, None] | whole[..., None, :]
    return (linked & _others(mask)) * mask[..., None, :]


def _others(mask: Mask) -> Bool[Array, "regions regions"]:
    return ~jnp.eye(mask.shape[-1], dtype=bool)


def _is_whole(boxes: Boxes) -> Bool[Array, "*batch regions"]:
    return (boxes[..., 2:] - boxes[..., :2] >= 1 - _ROUNDING).all(-1)


def _displacements(boxes: Boxes) -> Float[Array, "*batch regions regions 2"]:
    """In x and y, from the centre of each row's region to that of each column's."""
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    return centers[..., None, :, :] - centers[..., :, None, :]
