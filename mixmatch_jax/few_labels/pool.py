"""The principal components of a table's rows, on which the mixtures and `suggest` work."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mixmatch_jax.few_labels.blocks import Block, FeatureSpace, Indices

COMPONENTS = 256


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
    """Some rows' features, centred on those rows, and each block's components."""

    def __init__(self, blocks: Sequence[Block], rows: Indices) -> None:
        self.rows, self._space = rows, FeatureSpace.centred_on(blocks, rows)
        self.center, self.vectors = self._space.center, jnp.asarray(self._space[rows])
        columns = self._space.columns.values()
        self.components = [principal_components(self.vectors[:, each]) for each in columns]

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "rows components"]:
        """The components of all blocks together, each counted by its weight."""
        weighted = zip(self.components, self._space.block_weights, strict=True)
        parts = [np.sqrt(weight) * np.asarray(each.points) for each, weight in weighted]
        return np.asarray(principal_components(np.hstack(parts, dtype=np.float32)).points)


class Pools:
    """Makes the pools of one table's vectors. It keeps the last, as new labels do not change it."""

    _last: Pool | None = None

    def of(self, blocks: Sequence[Block], rows: Indices, order: Indices) -> Pool:
        """The pool has these rows in the given `order` of all rows."""
        rows = order[np.isin(order, rows)]
        if not (self._last and np.array_equal(self._last.rows, rows)):
            self._last = Pool(blocks, rows)
        return self._last
