"""LXMERT (Tan and Bansal 2019): language, object-relationship and cross-modality encoders."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.models.encoder import Encoder
from mixmatch_jax.models.layers import (
    Attention,
    Dense,
    LayerNorm,
    MaskBias,
    States,
    TransformerLayer,
    blank_states,
    mask_bias,
)
from mixmatch_jax.ops import Dropout


class RegionEmbedder(nnx.Module):
    """The mean of a region's projected features and its projected box, each normalised."""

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
    """Each modality attends to the other, and then passes through a transformer layer of its own.

    Both directions of cross-attention read this layer's inputs, not each other's results. They
    share their weights, unless `co_attention` is set.
    """

    def __init__(self, sizes: Architecture) -> None:
        self.cross_attention = Attention(sizes)
        self.language = TransformerLayer(sizes)
        self.vision = TransformerLayer(sizes)
        self.vision_cross_attention = Attention(sizes) if sizes.co_attention else None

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
        """With `first_only`, computes only the first word, and returns the regions unchanged."""
        attended_words = self.cross_attention(words, regions, region_bias, dropout)
        if not first_only:
            attention = self.vision_cross_attention or self.cross_attention
            attended_regions = attention(regions, words, word_bias, dropout)
            regions = self.vision(attended_regions, region_bias, dropout)
        return self.language(attended_words, word_bias, dropout, first_only=first_only), regions


class Lxmert(Encoder):
    all_padded = True

    def __init__(self, config: ModelConfig, compute: Compute, words: nnx.Module | None) -> None:
        super().__init__(config, compute, words)
        sizes = config.architecture
        self.region_embedder = RegionEmbedder(config)
        self.cross = nnx.List(CrossLayer(sizes) for _ in range(sizes.cross_layers))

    def for_cross_layers(
        self, regions: States, mask: Float[Array, "batch images regions"]
    ) -> tuple[States, MaskBias]:
        """Replaces a missing picture by one blank region, since attention needs a key."""
        missing = ~mask.any(-1, keepdims=True)
        blank = blank_states(regions.shape[-1:], regions.dtype)
        mask = jnp.where(missing, jnp.arange(mask.shape[-1]) == 0, mask)
        return jnp.where(missing[..., None], blank, regions), mask_bias(mask)

    def trains(self, name: str) -> bool:
        """The last cross layer's region side does not reach the pooled output."""
        return not name.startswith(f"cross/{len(self.cross) - 1}/vision")
