"""ViT (Dosovitskiy et al. 2021), whose patches are pooled into a grid of regions."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.layers import Dense, Embedding, LayerNorm, PreNormLayer, gelu, run_layer
from mixmatch_jax.ops import Dropout


@dataclasses.dataclass(frozen=True)
class VitConfig:
    """`mean` and `std` normalise red, green and blue, on a scale from 0 to 1."""

    family: ClassVar[str] = "a ViT"

    sizes: LayerSizes
    num_layers: int
    image_size: int
    patch_size: int
    epsilon: float
    mean: list[float]
    std: list[float]

    @property
    def patches_per_side(self) -> int:
        return self.image_size // self.patch_size

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(LayerSizes(**fields.pop("sizes")), **fields)


class Vit(nnx.Module):
    """Always in float32, so that features made on one machine suit a model from another."""

    def __init__(self, config: VitConfig) -> None:
        width = config.sizes.width
        self.side, self.patch_size = config.patches_per_side, config.patch_size
        self.mean, self.std = tuple(config.mean), tuple(config.std)
        self.patches = Dense(3 * config.patch_size**2, width, width=width)
        self.first = Embedding(1, width)
        self.positions = Embedding(1 + self.side**2, width)
        self.layers = nnx.List(
            PreNormLayer(config.sizes, config.epsilon, gelu, "float32")
            for _ in range(config.num_layers)
        )
        self.norm = LayerNorm(width, config.epsilon)

    def __call__(
        self, pixels: UInt8[Array, "batch size size 3"]
    ) -> Float[Array, "batch side side width"]:
        """Each patch's last state."""
        batch, side, size = len(pixels), self.side, self.patch_size
        values = (pixels / 255 - jnp.array(self.mean)) / jnp.array(self.std)
        patches = values.reshape(batch, side, size, side, size, 3).transpose(0, 1, 3, 5, 2, 4)
        embedded = self.patches(patches.reshape(batch, side**2, -1))
        states = jnp.concatenate([self.first(jnp.zeros((batch, 1), int)), embedded], axis=1)
        states += self.positions.table[...]
        for layer in self.layers:
            states, _ = run_layer(layer, states, jnp.zeros((1, 1)), Dropout(0, None))
        return self.norm(states[:, 1:]).reshape(batch, side, side, -1)

    def regions(
        self, pixels: UInt8[Array, "batch size size 3"], grid: int
    ) -> Float[Array, "batch regions width"]:
        """Row by row, the mean state under each cell. A patch counts by its area in the cell."""
        shares = np.eye(self.side).repeat(grid, axis=0).reshape(grid, self.side, -1).mean(1)
        cells = jnp.einsum("ry,cx,byxw->brcw", shares, shares, self(pixels), precision="highest")
        return cells.reshape(len(pixels), grid**2, -1)

    @classmethod
    def blueprint(cls, config: VitConfig) -> Blueprint[Self]:
        return Blueprint(cls(config))


def grid_boxes(grid: int) -> Float[np.ndarray, "regions 4"]:
    corners = [(column, row, column + 1, row + 1) for row, column in np.ndindex(grid, grid)]
    return np.array(corners, np.float32) / grid
