"""GPT-2 (Radford et al. 2019), with a steering vector that is added to its input embeddings."""

import dataclasses
from typing import ClassVar, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mixmatch_jax.batch import Packed
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import Compute, FamilyConfig, LayerSizes
from mixmatch_jax.models.layers import (
    Embedding,
    LayerNorm,
    Memory,
    PreNormLayer,
    States,
    mask_bias,
    run_layer,
    tanh_gelu,
)
from mixmatch_jax.ops import Dropout

EPSILON = 1e-5

Cache = list[Memory]
"""Each layer's keys and values for the tokens decoded so far."""


@dataclasses.dataclass(frozen=True)
class Gpt2Config(FamilyConfig):
    """GPT-2's sizes. `end_of_text` is the id of the token that precedes and follows a sentence.

    `steered` says that it was fine-tuned to write a sentence when steered by its `bags_of_words`.
    """

    family: ClassVar[str] = "GPT-2"

    sizes: LayerSizes
    num_layers: int
    vocab_size: int
    max_positions: int
    end_of_text: int
    steered: bool = False


class Gpt2(nnx.Module):
    def __init__(self, config: Gpt2Config, compute: Compute) -> None:
        width = config.sizes.width
        self.compute, self.end_of_text = compute, config.end_of_text
        self.head_shape = config.sizes.num_heads, width // config.sizes.num_heads
        self.words = Embedding(config.vocab_size, width, padded=False)
        self.positions = Embedding(config.max_positions, width, padded=False)
        self.layers = nnx.List(
            PreNormLayer(config.sizes, EPSILON, tanh_gelu, compute.dtype)
            for _ in range(config.num_layers)
        )
        self.norm = LayerNorm(width, EPSILON)

    def __call__(
        self,
        text: Packed,
        steering: Float[Array, "*rows tokens width"] | float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "*rows tokens vocabulary"]:
        """The logits of each next token. A token attends to earlier ones of its own sentence."""
        dropout = Dropout.from_key(self.compute.dropout, key)
        ids, positions, sentences = map(jnp.asarray, (text.ids, text.positions, text.sentences))
        bias = mask_bias(jnp.tril(sentences[..., :, None] == sentences[..., None, :]).astype(float))
        states = dropout(self.words(ids) + self.positions(positions) + steering)
        for layer in self.layers:
            states, _ = run_layer(
                layer, states, bias, dropout.fork(), rematerialize=self.compute.rematerialize
            )
        return self._logits(states)

    def bags_of_words(self, text: Packed) -> Float[Array, "*rows tokens width"]:
        """At each token, the sum of its sentence's embeddings over the root of their number.

        The embeddings are centred, since what all of them share would swamp the sum.
        """
        targets, sentences = jnp.asarray(text.targets), jnp.asarray(text.sentences)
        together = (sentences[..., :, None] == sentences[..., None, :]).astype(float)
        centred = self.words(targets) - self.words.table[...].mean(0)
        sums = jnp.matmul(together, centred, precision="highest")
        return sums / jnp.sqrt(together.sum(-1, keepdims=True))

    def empty_cache(self, batch: int, length: int) -> Cache:
        heads, depth = self.head_shape
        zeros = jnp.zeros((batch, heads, length, depth), self.compute.dtype)
        return [Memory(zeros, zeros) for _ in self.layers]

    def next_logits(
        self,
        ids: Int[Array, " batch"],
        position: Int[Array, ""],
        steering: Float[Array, "batch width"],
        cache: Cache,
    ) -> tuple[Float[Array, "batch vocabulary"], Cache]:
        """One decoding step: the logits that follow `ids`, and the cache with `ids` added."""
        bias = mask_bias((jnp.arange(cache[0].keys.shape[-2]) <= position).astype(float))[None]
        states = (self.words(ids) + self.positions(position) + steering)[:, None]
        updated = []
        for layer, memory in zip(self.layers, cache, strict=True):
            states, memory = run_layer(layer, states, bias, Dropout(0, None), memory, position)
            updated.append(memory)
        return self._logits(states[:, 0]), updated

    def _logits(self, states: States) -> Float[Array, "*batch vocabulary"]:
        return self.words.scores(self.norm(states).astype(self.compute.dtype))

    def layers_above(self, name: str) -> int:
        part, index = name.split("/")[:2]
        if part == "layers":
            return len(self.layers) - int(index)
        return 0 if part == "norm" else len(self.layers) + 1

    @classmethod
    def blueprint(cls, config: Gpt2Config, compute: Compute | None = None) -> Blueprint[Self]:
        return Blueprint(cls(config, compute or Compute()))
