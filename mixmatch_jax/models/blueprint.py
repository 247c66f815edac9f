"""Models as a fixed structure plus a flat dictionary of weights."""

import zlib
from collections.abc import Mapping
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mixmatch_jax.batch import AnyArray

Module = TypeVar("Module", bound=nnx.Module)
Weights = dict[str, AnyArray]
"""Arrays by path, such as "encoder/language/0/attention/query/kernel"."""


def weight(*shape: int, mean: float = 0.0, std: float = 0.0) -> nnx.Param:
    """Declares a weight and how it starts. It has no value until a `Blueprint` binds one."""
    return nnx.Param(jax.ShapeDtypeStruct(shape, np.float32), start=(mean, std))


class Blueprint(Generic[Module]):
    """A model's structure without its values, which compiled functions can close over."""

    def __init__(self, abstract: Module) -> None:
        self.abstract = abstract
        self._graph, state = nnx.split(abstract)
        self._declared = {
            "/".join(map(str, path)): (path, declared)
            for path, declared in nnx.to_flat_state(state)
        }
        self.shapes = {name: declared.shape for name, (_, declared) in self._declared.items()}

    def initial_weights(self, seed: int, given: Mapping[str, AnyArray] | None = None) -> Weights:
        """Those given, and the rest drawn on the host: nothing compiles, and all hosts agree."""
        given = given or {}
        return {
            name: given[name] if name in given else self._draw(name, seed) for name in self.shapes
        }

    def bind(self, weights: Mapping[str, AnyArray]) -> Module:
        """The model with these weights. Any beyond its own are ignored."""
        state = {
            path: declared.replace(jnp.asarray(weights[name]))
            for name, (path, declared) in self._declared.items()
        }
        return nnx.merge(self._graph, nnx.from_flat_state(state))

    def _draw(self, name: str, seed: int) -> np.ndarray:
        mean, std = self._declared[name][1].start
        if not std:
            return np.full(self.shapes[name], mean, np.float32)
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return mean + std * rng.standard_normal(self.shapes[name], np.float32)
