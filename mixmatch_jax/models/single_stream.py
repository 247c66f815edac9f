"""Words and regions in one transformer: VisualBERT (Li et al. 2019), UNITER (Chen et al. 2020)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.models.encoder import Encoder, WordEmbedder
from mixmatch_jax.models.interface import Embeddings
from mixmatch_jax.models.layers import (
    Attention,
    Dense,
    Embedding,
    FeedForward,
    LayerNorm,
    MaskBias,
    States,
    mask_bias,
)
from mixmatch_jax.ops import Dropout


class RegionEmbedder(nnx.Module):
    """As in VisualBERT, every region has position 0 and segment 1."""

    def __init__(self, config: ModelConfig) -> None:
        sizes, width = config.architecture, config.architecture.width
        self.features = Dense(config.feature_size, width, width=width)
        self.positions = Embedding(sizes.max_positions, width, padded=False)
        self.segments = Embedding(2, width, padded=False)
        self.embeds_boxes = sizes.box_embeddings
        if self.embeds_boxes:
            self.feature_norm = LayerNorm(width)
            self.boxes = Dense(7, width, width=width)
            self.box_norm = LayerNorm(width)

    def __call__(
        self, features: Float[Array, "*regions feature"], boxes: Float[Array, "*regions 4"]
    ) -> Float[Array, "*regions width"]:
        regions = self.features(features)
        if self.embeds_boxes:
            regions = self.feature_norm(regions) + self.box_norm(self.boxes(with_extent(boxes)))
        return regions + self.positions(jnp.zeros(1, int)) + self.segments(jnp.ones(1, int))


def with_extent(boxes: Float[Array, "*regions 4"]) -> Float[Array, "*regions 7"]:
    """UNITER's x1, y1, x2, y2, width, height and area."""
    sides = boxes[..., 2:] - boxes[..., :2]
    return jnp.concatenate([boxes, sides, sides.prod(-1, keepdims=True)], axis=-1)


class TimeEmbedder(nnx.Module):
    """Tells regions which picture or frame they are from, as in ActBERT (Zhu and Yang 2020)."""

    def __init__(self, sizes: Architecture) -> None:
        # It starts as large as the normalised states that it is added to.
        self.table = weight(sizes.max_positions, sizes.width, std=1.0)
        self.norm = LayerNorm(sizes.width)

    def __call__(
        self,
        regions: Float[Array, "batch images regions width"],
        times: Int[Array, "*batch images"],
    ) -> Float[Array, "batch images regions width"]:
        require(
            regions.shape[1] <= self.table.shape[0],
            f"A row has {regions.shape[1]} pictures or frames, and the model embeds at most "
            f"{self.table.shape[0]}; use fewer, or raise model.max_positions.",
        )
        return self.norm(regions + self.table[...][times][..., None, :].astype(regions.dtype))


class JointLayer(nnx.Module):
    """BERT's layer over the words and the regions of one image, side by side."""

    def __init__(self, sizes: Architecture) -> None:
        self.attention = Attention(sizes)
        self.feed_forward = FeedForward(sizes)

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
        states, bias = _side_by_side(words, regions), _side_by_side(word_bias, region_bias)
        queries = states[:, :, :1] if first_only else states
        states = self.feed_forward(self.attention(queries, states, bias, dropout), dropout)
        tokens = words.shape[2]
        return states[:, :, :tokens], regions if first_only else states[:, :, tokens:]


def _side_by_side(
    words: Float[Array, "batch _ tokens *rest"], regions: Float[Array, "batch images regions *rest"]
) -> Float[Array, "batch images tokens+regions *rest"]:
    for_each_image = jnp.broadcast_to(words, regions.shape[:2] + words.shape[2:])
    return jnp.concatenate([for_each_image, regions], axis=2)


class SingleStream(Encoder):
    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        super().__init__(config, compute)
        sizes = config.architecture
        self.word_embedder = WordEmbedder(config, all_padded=False)
        self.region_embedder = RegionEmbedder(config)
        self.time_embedder = TimeEmbedder(sizes) if sizes.across_images else None
        self.cross = nnx.List(JointLayer(sizes) for _ in range(sizes.cross_layers))

    def embed_regions(
        self, features: Float[Array, "*regions feature"], boxes: Float[Array, "*regions 4"]
    ) -> Float[Array, "*regions width"]:
        """Words and regions share one normalisation."""
        return self.word_embedder.norm(self.region_embedder(features, boxes))

    def for_cross_layers(
        self, regions: States, mask: Float[Array, "batch images regions"]
    ) -> tuple[States, MaskBias]:
        """`across_images`, the regions of all a row's pictures become those of a single one."""
        if self.time_embedder:
            # Among pictures without roles, a missing one takes no time.
            counted = mask.any(-1) | self.ordered
            timed = self.time_embedder(regions, counted.cumsum(-1) - counted)
            regions, mask = (jax.lax.collapse(each, 1, 3)[:, None] for each in (timed, mask))
        return regions, mask_bias(mask)

    def presence(self, embeddings: Embeddings) -> Float[Array, "batch images"]:
        if self.time_embedder:
            return jnp.ones_like(embeddings.region_mask[:, :1, 0])
        return super().presence(embeddings)
