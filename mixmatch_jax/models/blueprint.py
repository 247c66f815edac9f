"""Models as a fixed structure plus a flat dictionary of weights."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.digests import checksum
from mixmatch_jax.errors import require

Module = TypeVar("Module", bound=nnx.Module)
Weights = dict[str, AnyArray]
"""Arrays by path, such as "encoder/language/0/attention/query/kernel"."""
Tensors = dict[str, np.ndarray]
"""The arrays of a PyTorch checkpoint, by PyTorch's names and in its layout."""


def weight(*shape: int, mean: float = 0.0, std: float = 0.0) -> nnx.Param:
    """Declares a weight whose initial values are normal with this mean and standard deviation.

    It has only a shape until a `Blueprint` binds a value to it.
    """
    return nnx.Param(jax.ShapeDtypeStruct(shape, np.float32), start=(mean, std))


def variables_by_name(state: nnx.State) -> dict[str, Any]:
    """Each variable's NNX path and the variable itself, under its flat name."""
    return {"/".join(map(str, path)): (path, each) for path, each in nnx.to_flat_state(state)}


class Blueprint(Generic[Module]):
    """A model's structure without its weights, which compiled functions can close over.

    Attributes:
        abstract: the module, with shapes in place of its arrays.
        shapes: each weight's shape, by its name.
    """

    def __init__(self, abstract: Module) -> None:
        self.abstract = abstract
        self._graph, state = nnx.split(abstract)
        self._declared = variables_by_name(state)
        self.shapes = {name: declared.shape for name, (_, declared) in self._declared.items()}

    @property
    def abstract_weights(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in self.shapes.items()
        }

    def initial_weights(self, seed: int, given: Mapping[str, AnyArray] | None = None) -> Weights:
        """The `given` weights, and random initial values for the rest.

        They are drawn with NumPy from the seed and each weight's name, so nothing is compiled, all
        hosts agree, and adding a weight leaves the others' values unchanged.
        """
        given = given or {}
        return {
            name: given[name] if name in given else self._draw(name, seed) for name in self.shapes
        }

    def bind(self, weights: Mapping[str, AnyArray]) -> Module:
        """The model with these weights. Entries that the model does not have are ignored."""
        return nnx.merge(self._graph, self._state(weights))

    def for_inference(self, weights: Weights) -> Weights:
        """The weights, with the casts done once that each forward pass would otherwise repeat."""
        return getattr(self.abstract, "cast_kernels", dict)(weights)

    def trains(self, name: str) -> bool:
        """Whether the optimizer updates this weight. Without a `trains` method, all are.

        So is one that the model does not have, which is a method's own.
        """
        return name not in self.shapes or getattr(self.abstract, "trains", lambda name: True)(name)

    def layers_above(self, name: str) -> int:
        """How many layers lie between this weight and the output, for layer-wise rate decay."""
        above = getattr(self.abstract, "layers_above", None)
        require(above, "optimizer.layer_decay needs a backbone with `layers_above`; leave it at 1.")
        assert above
        return above(name) if name in self.shapes else 0

    def _state(self, weights: Mapping[str, AnyArray]) -> nnx.State:
        return nnx.from_flat_state(
            {
                path: declared.replace(jax.tree.map(jnp.asarray, weights[name]))
                for name, (path, declared) in self._declared.items()
            }
        )

    def _draw(self, name: str, seed: int) -> np.ndarray:
        mean, std = self._declared[name][1].start
        if not std:
            return np.full(self.shapes[name], mean, np.float32)
        rng = np.random.default_rng([seed, checksum(name)])
        return mean + std * rng.standard_normal(self.shapes[name], np.float32)


def has_head(weights: Weights) -> bool:
    return any(name.startswith("head/") for name in weights)


def without(weights: Weights, prefixes: tuple[str, ...]) -> Weights:
    """The weights whose names begin with none of these prefixes."""
    return {name: array for name, array in weights.items() if not name.startswith(prefixes)}
