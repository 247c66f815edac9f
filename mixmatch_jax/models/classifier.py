"""The classifier for LXMERT and the single stream: an encoder with LXMERT's head on top."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax.batch import Inputs
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.config import LXMERT, SINGLE_STREAM, Compute, ModelConfig
from mixmatch_jax.models.encoder import Encoder
from mixmatch_jax.models.interface import Embeddings, Features, Logits
from mixmatch_jax.models.layers import Dense, LayerNorm, gelu
from mixmatch_jax.models.lxmert import Lxmert
from mixmatch_jax.models.single_stream import SingleStream

BACKBONES: dict[str, type[Encoder]] = {LXMERT: Lxmert, SINGLE_STREAM: SingleStream}
_LAYER_STACKS = ("encoder/language/", "encoder/objects/", "encoder/cross/")


class Head(nnx.Module):
    """LXMERT's head: Linear, GELU, LayerNorm, Linear, with a hidden layer of twice `width`."""

    def __init__(self, inputs: int, outputs: int, *, width: int, at_zero: bool = False) -> None:
        self.hidden = Dense(inputs, 2 * width, width=width)
        self.norm = LayerNorm(2 * width)
        # BERT's small initial weights at any width, so that the first predictions are near uniform.
        self.output = Dense(2 * width, outputs, width=768, at_zero=at_zero)

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return self.output(self.norm(gelu(self.hidden(inputs))))


class EncoderClassifier(nnx.Module):
    """The `Model` of an encoder and a head. If the config has no task, there is no head.

    Args:
        words: embeds the words, in place of looking up their ids.
        at_zero: whether the logits start at zero, for adding them to another model's.
    """

    def __init__(
        self,
        config: ModelConfig,
        compute: Compute,
        words: nnx.Module | None = None,
        *,
        at_zero: bool = False,
    ) -> None:
        name = config.architecture.backbone
        require(name in BACKBONES, f"No backbone {name!r}; choose {' or '.join(BACKBONES)}.")
        self.task = config.task
        self.feature_size = max(1, config.feature_size)  # it is 0 for data without pictures
        config = dataclasses.replace(config, feature_size=self.feature_size)
        self.encoder = BACKBONES[name](config, compute, words)
        if task := config.task:
            width = config.architecture.width
            pooled = width * self.encoder.num_pooled
            self.head = Head(pooled, len(task.classes), width=width, at_zero=at_zero)

    def embed(self, inputs: Inputs, key: PRNGKeyArray | None = None) -> Embeddings:
        if not inputs.region_mask.size:  # no pictures, so give each row one masked region
            shape = len(inputs.token_ids), max(1, inputs.region_mask.shape[1]), 1
            inputs = inputs._replace(
                features=jnp.zeros((*shape, self.feature_size)),
                boxes=jnp.zeros((*shape, 4)),
                region_mask=jnp.zeros(shape, bool),
            )
        return self.encoder.embed(inputs, key)

    def encode(self, embeddings: Embeddings, key: PRNGKeyArray | None = None) -> Features:
        return self.encoder.encode(embeddings, key)

    def classify(self, features: Features) -> Logits:
        assert self.task, "This model has no head."
        return self.head(jax.lax.collapse(features, 1) if self.task.ordered else features.sum(1))

    def cast_kernels(self, weights: Weights) -> Weights:
        """The weights, with the layers' kernels in the dtype that they are multiplied in."""
        return weights | {
            name: array.astype(self.encoder.compute.dtype)
            for name, array in weights.items()
            if name.startswith(_LAYER_STACKS) and name.endswith("/kernel")
        }

    def trains(self, name: str) -> bool:
        """Whether the classification loss depends on this weight.

        The others get no update at all, since PyTorch applies no weight decay to them either.
        """
        part, _, rest = name.partition("/")
        return part != "encoder" or self.encoder.trains(rest)

    def layers_above(self, name: str) -> int:
        """How many layers lie between this weight and the output. For a head's weight it is 0."""
        part, _, rest = name.partition("/")
        return self.encoder.layers_above(rest) if part == "encoder" else 0

    @classmethod
    def blueprint(cls, config: ModelConfig, compute: Compute | None = None) -> Blueprint[Self]:
        return Blueprint(cls(config, compute or Compute()))
