"""Words and regions in one transformer: VisualBERT (Li et al. 2019), UNITER (Chen et al. 2020)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.models.encoder import Encoder
from mixmatch_jax.models.interface import Embeddings
from mixmatch_jax.models.layers import (
    Dense,
    Embedding,
    LayerNorm,
    MaskBias,
    States,
    TransformerLayer,
    mask_bias,
)
from mixmatch_jax.ops import Dropout


class RegionEmbedder(nnx.Module):
    """VisualBERT's region embedding, with UNITER's embedding of the box if `box_embeddings`.

    Every region has position 0 and segment 1.
    """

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
    """Extends a box to UNITER's seven values: x1, y1, x2, y2, width, height and area."""
    sides = boxes[..., 2:] - boxes[..., :2]
    return jnp.concatenate([boxes, sides, sides.prod(-1, keepdims=True)], axis=-1)


class TimeEmbedder(nnx.Module):
    """Adds an embedding of its picture's place in the row to each region.

    ActBERT (Zhu and Yang 2020) does the same for the clips of a video.
    """

    def __init__(self, sizes: Architecture) -> None:
        # The embeddings start at the scale of the normalised states that they are added to.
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


class JointLayer(TransformerLayer):
    """BERT's layer over the concatenation of the words and one image's regions."""

    def __call__(  # type: ignore[override]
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
        states, bias = _concatenated(words, regions), _concatenated(word_bias, region_bias)
        states = super().__call__(states, bias, dropout, first_only=first_only)
        tokens = words.shape[2]
        return states[:, :, :tokens], regions if first_only else states[:, :, tokens:]


def _concatenated(
    words: Float[Array, "batch _ tokens *rest"], regions: Float[Array, "batch images regions *rest"]
) -> Float[Array, "batch images tokens+regions *rest"]:
    """Concatenates the words with each image's regions, along the sequence."""
    for_each_image = jnp.broadcast_to(words, regions.shape[:2] + words.shape[2:])
    return jnp.concatenate([for_each_image, regions], axis=2)


class SingleStream(Encoder):
    all_padded = False

    def __init__(self, config: ModelConfig, compute: Compute, words: nnx.Module | None) -> None:
        super().__init__(config, compute, words)
        sizes = config.architecture
        self.region_embedder = RegionEmbedder(config)
        self.time_embedder = TimeEmbedder(sizes) if sizes.across_images else None
        self.cross = nnx.List(JointLayer(sizes) for _ in range(sizes.cross_layers))

    def embed_regions(
        self, features: Float[Array, "*regions feature"], boxes: Float[Array, "*regions 4"]
    ) -> Float[Array, "*regions width"]:
        """As in VisualBERT, the regions go through the words' LayerNorm."""
        return self.word_embedder.norm(self.region_embedder(features, boxes))

    def for_cross_layers(
        self, regions: States, mask: Float[Array, "batch images regions"]
    ) -> tuple[States, MaskBias]:
        """With `across_images`, joins the regions of all a row's pictures into one sequence."""
        if self.time_embedder:
            # Unless pictures have fixed roles, missing ones are skipped in numbering them.
            counted = mask.any(-1) | self.ordered
            timed = self.time_embedder(regions, counted.cumsum(-1) - counted)
            regions, mask = (jax.lax.collapse(each, 1, 3)[:, None] for each in (timed, mask))
        return regions, mask_bias(mask)

    def presence(self, embeddings: Embeddings) -> Float[Array, "batch images"]:
        if self.time_embedder:
            return jnp.ones_like(embeddings.region_mask[:, :1, 0])
        return super().presence(embeddings)
