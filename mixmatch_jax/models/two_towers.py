"""A classifier on the pooled vectors of frozen picture and text towers.

A row's input is the concatenation of its towers' vectors, each of which is called a block: one for
each picture, then one for each further source. A block of zeros stands for a missing picture or
sentence.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.config import (
    TWO_TOWERS,
    Architecture,
    BlockSpec,
    Compute,
    ModelConfig,
    small_architecture,
)
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.interface import Features, Logits
from mixmatch_jax.models.layers import Dense, gelu
from mixmatch_jax.ops import Dropout

CENTER = "encoder/center"
"""The name of the weight that holds `center_of` the train rows. It is not trained."""
SCALE = 20.0
"""Multiplies the head's product, so that usual learning rates suit inputs of length 1."""

Vectors = Float[AnyArray, "batch blocks_side_by_side"]


def linear_architecture() -> Architecture:
    """That of the models that `fit` makes."""
    return dataclasses.replace(small_architecture(), backbone=TWO_TOWERS, cross_layers=0)


def picture_specs(config: ModelConfig) -> tuple[BlockSpec, ...]:
    """A block for each of a row's pictures. Unordered pictures are averaged into one."""
    assert config.task, "Two towers always have a head."
    count = config.task.num_images if config.task.ordered else min(1, config.task.num_images)
    names = ["picture"] if count == 1 else [f"picture {slot + 1}" for slot in range(count)]
    record = config.extractor or Extractor("")
    return tuple(BlockSpec(name, "picture", config.feature_size, record) for name in names)


def block_specs(config: ModelConfig) -> tuple[BlockSpec, ...]:
    return picture_specs(config) + config.sources


def picture_blocks(
    features: Float[AnyArray, "batch images regions feature"],
    mask: Bool[AnyArray, "batch images regions"],
    ordered: bool,
    whole_picture: bool = False,
) -> Float[AnyArray, "batch blocks_side_by_side"]:
    """The pictures' part of each row's input, from their regions.

    A picture's vector is its first region if that is the `whole_picture`, and otherwise the mean of
    its regions. Unless the pictures are `ordered`, the mean runs over all of a row's pictures.
    """
    if whole_picture:
        features, mask = features[:, :, :1], mask[:, :, :1]
    axes = (2,) if ordered else (1, 2)
    means = (features * mask[..., None]).sum(axes) / mask.sum(axes).clip(1)[..., None]
    return means.reshape(len(features), -1).astype(np.float32)


def _unit(vectors: Float[AnyArray, "batch width"]) -> Float[Array, "batch width"]:
    return jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12) * vectors


def _scaled(block: AnyArray, spec: BlockSpec) -> Array:
    return _unit(block) if spec.normalized else jnp.asarray(block)


def center_of(
    blocks: Sequence[Float[np.ndarray, "rows width"]], specs: Sequence[BlockSpec]
) -> Float[np.ndarray, " blocks_side_by_side"]:
    """The mean of each block's scaled vectors, over the rows in which that block is present."""
    pairs = zip(blocks, specs, strict=True)
    return np.concatenate([_scaled(b, spec).sum(0) / max(1, b.any(-1).sum()) for b, spec in pairs])


def normalized(
    vectors: Vectors, center: Float[AnyArray, " blocks_side_by_side"], specs: Sequence[BlockSpec]
) -> Float[Array, "batch blocks_side_by_side"]:
    """Scales each block to length 1, centres it, and scales it again. Missing blocks stay zero."""
    ends = np.cumsum([spec.width for spec in specs])[:-1]
    blocks, means = (
        jnp.split(jnp.asarray(each, "float32"), ends, -1) for each in (vectors, center)
    )
    return jnp.concatenate(
        [
            _scaled(_scaled(block, spec) - mean, spec) * block.any(-1, keepdims=True)
            for block, mean, spec in zip(blocks, means, specs, strict=True)
        ],
        -1,
    )


def linear_weights(
    center: Float[np.ndarray, " width"],
    kernel: Float[np.ndarray, "width classes"],
    bias: Float[np.ndarray, " classes"],
) -> dict[str, np.ndarray]:
    """The weights of a model without adapters whose logits are `normalized @ kernel + bias`."""
    weights = {CENTER: center, "head/kernel": kernel / SCALE, "head/bias": bias}
    return {name: np.asarray(value, np.float32) for name, value in weights.items()}


class Adapter(nnx.Module):
    """A residual MLP over all blocks, which lets them interact. It starts as the identity."""

    def __init__(self, width: int, hidden: int) -> None:
        self.expand = Dense(width, hidden, width=width)
        self.output = Dense(hidden, width, width=width)
        self.gate = weight(width)

    def __call__(self, states: Array, dropout: Dropout) -> Array:
        # The blocks have length 1, and a layer's initial weights expect entries of about 1.
        hidden = gelu(self.expand(math.sqrt(states.shape[-1]) * states))
        return states + self.gate[...] * dropout(self.output(hidden))


class _Encoder(nnx.Module):
    def __init__(self, config: ModelConfig, width: int) -> None:
        sizes = config.architecture
        self.center = weight(width)
        adapters = 0 if sizes.fuses else sizes.cross_layers
        self.cross = nnx.List(Adapter(width, sizes.mlp_width) for _ in range(adapters))


class _Head(nnx.Module):
    def __init__(self, width: int, classes: int) -> None:
        self.kernel, self.bias = weight(width, classes), weight(classes)

    def __call__(self, states: Float[Array, "batch width"]) -> Logits:
        scores = jnp.matmul(states, self.kernel[...], precision="highest")
        return SCALE * scores + self.bias[...]


class TwoTowers(nnx.Module):
    """The `Model` of a linear head on normalised pooled vectors, computed in float32.

    Without fusion, `model.cross_layers` adapters come before the head.
    """

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        assert config.task
        self.specs, self.dropout = block_specs(config), compute.dropout
        self.num_columns = sum(spec.width for spec in self.specs)
        self.encoder = _Encoder(config, self.num_columns)
        self.head = _Head(self.num_columns, len(config.task.classes))

    def embed(self, inputs: Vectors, key: PRNGKeyArray | None = None) -> Vectors:
        center = jax.lax.stop_gradient(self.encoder.center[...])
        return Dropout.from_key(self.dropout, key)(normalized(inputs, center, self.specs))

    def encode(self, embeddings: Vectors, key: PRNGKeyArray | None = None) -> Features:
        states, dropout = jnp.asarray(embeddings), Dropout.from_key(self.dropout, key)
        for adapter in self.encoder.cross:
            states = adapter(states, dropout)
        return states[:, None]

    def classify(self, features: Features) -> Logits:
        return self.head(features[:, 0])

    def trains(self, name: str) -> bool:
        return name != CENTER

    def layers_above(self, name: str) -> int:
        if not name.startswith("encoder/cross/"):
            return 0
        return len(self.encoder.cross) - int(name.split("/")[2])
