"""Models as a fixed structure plus a flat dictionary of weights."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from mixmatch_jax.batch import AnyArray

Module = TypeVar("Module", bound=nnx.Module)
Weights = dict[str, AnyArray]
"""Arrays by path, such as "encoder/language/0/attention/query/kernel"."""


class Blueprint(Generic[Module]):
    """A model's structure without its values, which compiled functions can close over."""

    def __init__(self, build: Callable[[nnx.Rngs], Module]) -> None:
        self._build = build
        self.abstract: Module = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
        self._graph, state = nnx.split(self.abstract)
        variables = nnx.to_flat_state(state)
        self._paths = {_name(path): path for path, _ in variables}
        self.shapes = {_name(path): tuple(variable.shape) for path, variable in variables}

    def initial_weights(self, seed: int) -> Weights:
        state = nnx.state(self._build(nnx.Rngs(jax.random.key(seed))))
        return {_name(path): variable[...] for path, variable in nnx.to_flat_state(state)}

    def bind(self, weights: Mapping[str, AnyArray]) -> Module:
        """The model with these weights. Any beyond its own are ignored."""
        state = {path: nnx.Param(jnp.asarray(weights[name])) for name, path in self._paths.items()}
        return nnx.merge(self._graph, nnx.from_flat_state(state))


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))
