"""A table's vectors as blocks, the space that they span, and its principal components."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mixmatch_jax.models.config import COLUMN

Indices = Int[np.ndarray, " rows"]

_CHUNK = 4096
COMPONENTS = 256


@dataclasses.dataclass(frozen=True)
class Block:
    """One source's vectors for a table's rows. `BlockSpec` explains its other attributes.

    Attributes:
        vectors: pooled and not normalised. A row of zeros stands for a missing picture or sentence.
        names: for each class, the mean unit vector of its prompts in the same space. It is None
            for a picture tower that has no text side.
    """

    kind: str
    vectors: Float[np.ndarray, "rows width"]
    names: Float[np.ndarray, "classes width"] | None = None
    name: str = ""
    normalized: bool = True
    column: int | None = None

    def __getitem__(self, rows: Indices) -> Self:
        return dataclasses.replace(self, vectors=self.vectors[rows])

    def scaled(self, vectors: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows width"]:
        return unit(vectors) if self.normalized else vectors


def unit(vectors: Float[np.ndarray, "*rows width"]) -> Float[np.ndarray, "*rows width"]:
    squares = np.einsum("...w,...w->...", vectors, vectors)
    return vectors / np.sqrt(squares + 1e-12)[..., None]


def chunks(rows: Indices) -> Iterator[Indices]:
    """Splits the rows up, so that no copy of a whole large table is ever made."""
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))


def content_order(blocks: Sequence[Block], seed: int, rows: Indices | None = None) -> Indices:
    """The rows sorted along a random direction, so that the table's own order does not matter."""
    random = np.random.default_rng(seed)
    rows = np.arange(len(blocks[0].vectors)) if rows is None else rows
    # Feature columns only break ties, so that adding one does not change the folds.
    keys = np.zeros((2, len(rows)), np.float32)
    for block in blocks:
        direction, key = (
            random.standard_normal(block.vectors.shape[1], "f"),
            int(block.kind != COLUMN),
        )
        for places in chunks(np.arange(len(rows))):
            keys[key, places] += np.einsum("rw,w->r", block.vectors[rows[places]], direction)
    return rows[np.lexsort(keys)]


def spread(rows: Indices, most: int) -> Indices:
    """A fair sample of rows that are in `content_order`. The first few would all be alike."""
    count = min(most, len(rows))
    return rows[(2 * np.arange(count) + 1) * len(rows) // max(1, 2 * count)]


class FeatureSpace:
    """The blocks concatenated, each normalised and centred as `two_towers.normalized` does it.

    Indexing it with row numbers gives those rows' features.

    Attributes:
        columns: each block's columns, under the name that reports show.
        block_weights: how much each block counts. They add up to 1. Feature columns count only
            where there is no other block, since any of them may be noise.
    """

    def __init__(self, blocks: Sequence[Block], center: Float[np.ndarray, " width"]) -> None:
        self.blocks, self.center, self.width = blocks, center, len(center)
        self.columns: dict[str, slice] = {}
        kinds, start = [block.kind for block in blocks], 0
        for index, block in enumerate(blocks):
            name = block.name or block.kind
            name += f" {index + 1}" * (name in self.columns)
            self.columns[name] = slice(start, start + block.vectors.shape[1])
            start += block.vectors.shape[1]
        # Pictures and text count the same, however many blocks each has.
        learned = set(kinds) - {COLUMN} or {COLUMN}
        self.block_weights = [
            1 / (kinds.count(kind) * len(learned)) if kind in learned else 0 for kind in kinds
        ]

    @classmethod
    def centred_on(cls, blocks: Sequence[Block], rows: Indices) -> Self:
        return cls(blocks, np.concatenate([_mean_direction(block, rows) for block in blocks]))

    def __getitem__(self, rows: Indices) -> Float[np.ndarray, "rows width"]:
        result = np.empty((len(rows), self.width), np.float32)
        for places in chunks(np.arange(len(rows))):
            for block, columns in zip(self.blocks, self.columns.values(), strict=True):
                vectors = block.vectors[rows[places]].astype(np.float32, copy=False)
                centred = block.scaled(vectors) - self.center[columns]
                result[places, columns] = block.scaled(centred) * vectors.any(-1, keepdims=True)
        return result

    def per_column(
        self, values: Sequence[float] | Float[np.ndarray, " blocks"]
    ) -> Float[np.ndarray, " width"]:
        """Repeats each block's value for all of its columns."""
        widths = [block.vectors.shape[1] for block in self.blocks]
        return np.repeat(np.array(values, np.float32), widths)


def _mean_direction(block: Block, rows: Indices) -> Float[np.ndarray, " width"]:
    """The mean unit vector. One row of zeros is added, so that a single row is not centred to 0."""
    total, count = np.zeros(block.vectors.shape[1]), 1
    for chunk in chunks(rows):
        vectors = block.vectors[chunk].astype(np.float32, copy=False)
        total += block.scaled(vectors).sum(0)
        count += vectors.any(-1).sum()
    return (total / count).astype(np.float32)


class Components(NamedTuple):
    """Vectors projected on their leading axes: `points` is `(vectors - mean) @ axes`."""

    points: Float[Array, "rows components"]
    axes: Float[Array, "width components"]
    mean: Float[Array, " width"]


@jax.jit
def principal_components(vectors: Float[Array, "rows width"]) -> Components:
    mean = vectors.mean(0)
    centred = vectors - mean
    axes = jnp.linalg.eigh(centred.T @ centred)[1][:, -COMPONENTS:]
    return Components(centred @ axes, axes, mean)


class Pool:
    """Some rows' features, centred on them, and each weighted block's weight and components."""

    def __init__(self, blocks: Sequence[Block], rows: Indices) -> None:
        self.blocks, self.rows, self._space = blocks, rows, FeatureSpace.centred_on(blocks, rows)
        self.center, self.vectors = self._space.center, jnp.asarray(self._space[rows])
        weighted = zip(self._space.columns.items(), self._space.block_weights, strict=True)
        self.components = {
            name: (weight, principal_components(self.vectors[:, columns]))
            for (name, columns), weight in weighted
            if weight
        }

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "rows components"]:
        """The components of all blocks together, each counted by its weight."""
        parts = [np.sqrt(weight) * np.asarray(c.points) for weight, c in self.components.values()]
        return np.asarray(principal_components(np.hstack(parts, dtype=np.float32)).points)


class Pools:
    """Makes the pools of one table's vectors. It keeps the last, as new labels do not change it."""

    _last: Pool | None = None

    def of(self, blocks: Sequence[Block], rows: Indices, order: Indices) -> Pool:
        """The pool has these rows in the given `order` of all rows."""
        rows = order[np.isin(order, rows)]
        last = self._last
        same = last and [id(b.vectors) for b in last.blocks] == [id(b.vectors) for b in blocks]
        if not (last and same and np.array_equal(last.rows, rows)):
            last = self._last = Pool(blocks, rows)
        return last
