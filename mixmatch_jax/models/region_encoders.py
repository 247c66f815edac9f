"""Object layers in which a region reads only its neighbours.

Each is BERT's layer with another block in the place of self-attention. The residual sums, the
normalisations and the feed-forward block are the same in all.

Neighbours are found from the boxes alone. A region that covers the whole picture has no position,
so it is a neighbour of all the others. Masks are floats, since mixup mixes them, and an edge to a
region is weighted by its mask.
"""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.models.layers import (
    Attention,
    Dense,
    Embedding,
    FeedForward,
    LayerNorm,
    States,
    mask_bias,
    split_heads,
    weighted_values,
)
from mixmatch_jax.models.products import product
from mixmatch_jax.ops import Dropout

Boxes = Float[Array, "*batch regions 4"]
Mask = Float[Array, "*batch regions"]
Edges = Float[Array, "*batch regions regions"]
"""The weight with which region i reads region j. No region has an edge to itself."""

_GAT_SLOPE = 0.2
_TOLERANCE = 1e-5  # the tolerance on coordinates, as a fraction of the picture's side


class Window(NamedTuple):
    """The neighbourhoods of local attention.

    `offsets` gives, as two one-hot vectors, how many columns and how many rows region j lies from
    region i. They are zero where j is outside i's window, or either is the whole picture.
    """

    edges: Edges
    offsets: Float[Array, "*batch regions regions 2 side"]


def nearest(boxes: Boxes, mask: Mask, count: int) -> Edges:
    """Links two regions if either is among the other's `count` nearest, by their centres.

    Regions that tie for the last place are all linked, so that the regions' order does not matter.
    """
    has_position = (mask > 0) & ~_is_whole(boxes)
    candidates = has_position[..., :, None] & has_position[..., None, :] & _off_diagonal(mask)
    distances = jnp.where(candidates, jnp.linalg.norm(_displacements(boxes), axis=-1), jnp.inf)
    reach = jnp.sort(distances)[..., :count][..., -1:]
    near = candidates & (distances <= reach + _TOLERANCE)
    return _edges(near | near.mT, boxes, mask)


def window_side(neighbors: int) -> int:
    """The side of the smallest odd square with this many cells around its centre: 3 for 8."""
    return (math.isqrt(neighbors) + 1) | 1


def window(boxes: Boxes, mask: Mask, side: int) -> Window:
    """Links each region to those within a window of `side` × `side` cells around it.

    The cells have the size of the region's own box, so on a grid they are the grid's cells. Another
    region belongs to the cell that holds its centre.
    """
    sizes = jnp.maximum(boxes[..., 2:] - boxes[..., :2], _TOLERANCE)
    cells = jnp.round(_displacements(boxes) / sizes[..., :, None, :]).astype(int)
    has_position = ~_is_whole(boxes)
    both_have_positions = has_position[..., :, None] & has_position[..., None, :]
    offsets = jax.nn.one_hot(cells + side // 2, side) * both_have_positions[..., None, None]
    return Window(_edges(offsets.any(-1).all(-1), boxes, mask), offsets)


def with_loops(edges: Edges) -> Edges:
    return edges + jnp.eye(edges.shape[-1])


def _edges(linked: Bool[Array, "*batch regions regions"], boxes: Boxes, mask: Mask) -> Edges:
    whole = _is_whole(boxes)
    linked |= whole[..., :, None] | whole[..., None, :]
    return (linked & _off_diagonal(mask)) * mask[..., None, :]


def _off_diagonal(mask: Mask) -> Bool[Array, "regions regions"]:
    return ~jnp.eye(mask.shape[-1], dtype=bool)


def _is_whole(boxes: Boxes) -> Bool[Array, "*batch regions"]:
    return (boxes[..., 2:] - boxes[..., :2] >= 1 - _TOLERANCE).all(-1)


def _displacements(boxes: Boxes) -> Float[Array, "*batch regions regions 2"]:
    """The (x, y) vector from the centre of region i to the centre of region j."""
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    return centers[..., None, :, :] - centers[..., :, None, :]


class GraphBlock(nnx.Module):
    """The base of the blocks that read a graph of nearest neighbours.

    A subclass defines `update`, whose result is added to each region's state.
    """

    def __init__(self, sizes: Architecture) -> None:
        self.transform = Dense(sizes.width, sizes.width, width=sizes.width)
        self.norm = LayerNorm(sizes.width)

    @staticmethod
    def graph(boxes: Boxes, mask: Mask, count: int) -> Edges:
        return nearest(boxes, mask, count)


class Mean(GraphBlock):
    """ReLU(W · the neighbours' mean + B · the region's own state)."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__(sizes)
        self.own = Dense(sizes.width, sizes.width, width=sizes.width)

    def update(self, states: States, edges: Edges, dropout: Dropout) -> States:
        totals = edges.sum(-1, keepdims=True)
        means = _weighted_sums(edges / jnp.where(totals > 0, totals, 1), states)
        return dropout(jax.nn.relu(self.transform(means) + self.own(states)))


class Gcn(GraphBlock):
    """ReLU(W · Σ h_u / √(d_u d_v)) over the neighbours and the region (Kipf and Welling 2017)."""

    def update(self, states: States, edges: Edges, dropout: Dropout) -> States:
        edges = with_loops(edges)
        scales = jax.lax.rsqrt(edges.sum(-1))
        sums = _weighted_sums(scales[..., :, None] * edges * scales[..., None, :], states)
        return dropout(jax.nn.relu(self.transform(sums)))


class Gat(GraphBlock):
    """ELU(Σ softmax(LeakyReLU(aᵀ[W h_v ; W h_u])) · W h_u) by head (Veličković et al. 2018)."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__(sizes)
        depth = sizes.width // sizes.num_heads
        self.scorer = weight(2, sizes.num_heads, depth, std=depth**-0.5)

    def update(self, states: States, edges: Edges, dropout: Dropout) -> States:
        values = split_heads(self.transform(states), self.scorer.shape[1])
        own, other = ((values * half[:, None]).sum(-1) for half in self.scorer[...])
        scores = jax.nn.leaky_relu(own[..., :, None] + other[..., None, :], _GAT_SLOPE)
        bias = mask_bias(with_loops(edges))
        return dropout(jax.nn.elu(weighted_values(scores, bias, values, dropout)))


class Local(Attention):
    """Stand-alone self-attention within a window (Ramachandran et al. 2019).

    The scores are q · (k + r), where r is the sum of learned embeddings of the key's offset from
    the query in columns and in rows.
    """

    def __init__(self, sizes: Architecture) -> None:
        super().__init__(sizes)
        self.offsets = Embedding(2 * window_side(sizes.neighbors), sizes.width)

    @staticmethod
    def graph(boxes: Boxes, mask: Mask, count: int) -> Window:
        return window(boxes, mask, window_side(count))

    def update(self, states: States, window: Window, dropout: Dropout) -> States:
        queries, memory = split_heads(self.query(states), self.num_heads), self.memory(states)
        offsets = split_heads(self.offsets.table[...], self.num_heads)
        by_offset = product(queries, offsets, transposed=True)
        chosen = jax.lax.collapse(window.offsets, -2)
        scores = product(queries, memory.keys, transposed=True)
        scores += jnp.einsum("...hvo,...vuo->...hvu", by_offset, chosen, precision="highest")
        scores, bias = scores / math.sqrt(queries.shape[-1]), mask_bias(with_loops(window.edges))
        return dropout(self.output(weighted_values(scores, bias, memory.values, dropout)))


def _weighted_sums(weights: Edges, states: States) -> States:
    """Each region's weighted sum of all regions' states."""
    return product(weights.astype(states.dtype), states).astype(states.dtype)


class NeighborLayer(nnx.Module):
    """A replacement for `TransformerLayer` that takes its block's `graph` in place of a mask."""

    blocks: ClassVar[dict[str, Any]] = {"mean": Mean, "gcn": Gcn, "gat": Gat, "local": Local}

    def __init__(self, sizes: Architecture) -> None:
        self.block = self.blocks[sizes.region_encoder](sizes)
        self.feed_forward = FeedForward(sizes)

    def __call__(self, states: States, graph: Edges | Window, dropout: Dropout) -> States:
        states = self.block.norm(states + self.block.update(states, graph, dropout))
        return self.feed_forward(states, dropout)
