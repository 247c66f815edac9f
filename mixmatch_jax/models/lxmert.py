"""LXMERT (Tan and Bansal 2019): language, object-relationship and cross-modality encoders."""

import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mixmatch_jax.batch import Inputs
from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.models.interface import Embeddings, Features
from mixmatch_jax.models.layers import (
    Attention,
    Dense,
    Embedding,
    LayerNorm,
    MaskBias,
    States,
    TransformerLayer,
    mask_bias,
    run_layer,
)
from mixmatch_jax.ops import Dropout


class WordEmbedder(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        sizes = config.architecture
        self.words = Embedding(config.vocab_size, sizes.width)
        self.positions = Embedding(sizes.max_positions, sizes.width)
        self.segments = Embedding(2, sizes.width)
        self.norm = LayerNorm(sizes.width)

    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch tokens width"]:
        positions = self.positions(jnp.arange(ids.shape[-1]))
        return self.norm(self.words(ids) + positions + self.segments(jnp.zeros(1, int)))


class RegionEmbedder(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        width = config.architecture.width
        self.features = Dense(config.feature_size, width, width=width)
        self.feature_norm = LayerNorm(width)
        self.boxes = Dense(4, width, width=width)
        self.box_norm = LayerNorm(width)

    def __call__(
        self, features: Float[Array, "*regions feature"], boxes: Float[Array, "*regions 4"]
    ) -> Float[Array, "*regions width"]:
        return (self.feature_norm(self.features(features)) + self.box_norm(self.boxes(boxes))) / 2


class CrossLayer(nnx.Module):
    """One attention module serves both directions, and both read the layer's inputs."""

    def __init__(self, sizes: Architecture) -> None:
        self.cross_attention = Attention(sizes)
        self.language = TransformerLayer(sizes)
        self.vision = TransformerLayer(sizes)

    def __call__(
        self,
        words: States,
        word_bias: MaskBias,
        regions: States,
        region_bias: MaskBias,
        dropout: Dropout,
        *,
        first_only: bool = False,
    ) -> tuple[States, States]:
        """With `first_only`, computes the first word and hands the regions on untouched."""
        seeing = self.cross_attention(words, regions, region_bias, dropout)
        if not first_only:
            reading = self.cross_attention(regions, words, word_bias, dropout)
            regions = self.vision(reading, region_bias, dropout)
        return self.language(seeing, word_bias, dropout, first_only=first_only), regions


class Lxmert(nnx.Module):
    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        sizes = config.architecture
        self.compute = compute
        self.word_embedder = WordEmbedder(config)
        self.region_embedder = RegionEmbedder(config)
        self.language = nnx.List(TransformerLayer(sizes) for _ in range(sizes.language_layers))
        self.objects = nnx.List(TransformerLayer(sizes) for _ in range(sizes.object_layers))
        self.cross = nnx.List(CrossLayer(sizes) for _ in range(sizes.cross_layers))
        self.pooler = Dense(sizes.width, sizes.width, width=sizes.width)

    def embed(self, inputs: Inputs, key: PRNGKeyArray | None = None) -> Embeddings:
        dropout, dtype = Dropout.from_key(self.compute.dropout, key), self.compute.dtype
        words = self.word_embedder(jnp.asarray(inputs.token_ids))
        # Boxes stay in float32: bfloat16 would blur them by a pixel or two.
        regions = self.region_embedder(
            jnp.asarray(inputs.features, dtype), jnp.asarray(inputs.boxes)
        )
        return Embeddings(
            words=dropout(words.astype(dtype)),
            word_mask=jnp.asarray(inputs.token_mask, jnp.float32),
            regions=dropout(regions.astype(dtype)),
            region_mask=jnp.asarray(inputs.region_mask, jnp.float32),
        )

    def encode(self, embeddings: Embeddings, key: PRNGKeyArray | None = None) -> Features:
        """One pooled vector per image."""
        words, _ = self.sequences(embeddings, key, pooled_only=True)
        return self.pool(words)

    def pool(self, words: Float[Array, "batch images tokens width"]) -> Features:
        return jnp.tanh(self.pooler(words[..., 0, :]).astype(jnp.float32))

    def sequences(
        self, embeddings: Embeddings, key: PRNGKeyArray | None = None, *, pooled_only: bool = False
    ) -> tuple[
        Float[Array, "batch images tokens width"], Float[Array, "batch images regions width"]
    ]:
        """The last layer's word and region states, for each image."""
        dropout = Dropout.from_key(self.compute.dropout, key)
        # An image axis of one: the sentence is encoded once, and broadcast where it meets them.
        words, word_bias = embeddings.words[:, None], mask_bias(embeddings.word_mask)[:, None]
        regions, region_bias = embeddings.regions, mask_bias(embeddings.region_mask)
        run = functools.partial(run_layer, rematerialize=self.compute.rematerialize)
        for layer in self.language:
            words = run(layer, words, word_bias, dropout.fork())
        for layer in self.objects:
            regions = run(layer, regions, region_bias, dropout.fork())
        for cross in self.cross:
            arguments = words, word_bias, regions, region_bias, dropout.fork()
            words, regions = run(
                cross, *arguments, first_only=pooled_only and cross is self.cross[-1]
            )
        return words, regions

    def layers_above(self, name: str) -> int:
        """How many layers lie between a weight of this encoder and the pooler."""
        part, index = name.split("/")[:2]
        language, objects, cross = len(self.language), len(self.objects), len(self.cross)
        tops = {"cross": cross, "language": cross + language, "objects": cross + objects}
        if part in tops:
            return tops[part] - int(index)
        below = {"word_embedder": tops["language"], "region_embedder": tops["objects"]}
        return below.get(part, -1) + 1

    def idle_prefix(self) -> str:
        """Where the weights are that the pooled output does not depend on."""
        return f"cross/{len(self.cross) - 1}/vision/"
