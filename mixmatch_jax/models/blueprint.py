"""Models as a fixed structure plus a flat dictionary of weights."""

import zlib
from collections.abc import Mapping
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require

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

    @property
    def abstract_weights(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in self.shapes.items()
        }

    def initial_weights(self, seed: int, given: Mapping[str, AnyArray] | None = None) -> Weights:
        """Those given, and the rest drawn on the host: nothing compiles, and all hosts agree."""
        given = given or {}
        return {
            name: given[name] if name in given else self._draw(name, seed) for name in self.shapes
        }

    def bind(self, weights: Mapping[str, AnyArray]) -> Module:
        """The model with these weights. Any beyond its own are ignored."""
        return nnx.merge(self._graph, self._state(weights))

    def trains(self, name: str) -> bool:
        """Whether the optimizer updates this weight. A module may leave that unsaid."""
        return getattr(self.abstract, "trains", lambda name: True)(name)

    def layers_above(self, name: str) -> int:
        """A weight's distance from the top, by which layer-wise rates fall."""
        above = getattr(self.abstract, "layers_above", None)
        require(above, "optimizer.layer_decay needs a backbone with `layers_above`; leave it at 1.")
        assert above
        return above(name)

    def _state(self, weights: Mapping[str, AnyArray]) -> nnx.State:
        return nnx.from_flat_state(
            {
                path: declared.replace(jnp.asarray(weights[name]))
                for name, (path, declared) in self._declared.items()
            }
        )

    def _draw(self, name: str, seed: int) -> np.ndarray:
        mean, std = self._declared[name][1].start
        if not std:
            return np.full(self.shapes[name], mean, np.float32)
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return mean + std * rng.standard_normal(self.shapes[name], np.float32)
