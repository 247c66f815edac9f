"""The base of LXMERT and the single stream: layers for each modality, then cross layers."""

import abc
import functools
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mixmatch_jax.batch import Inputs
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import Embeddings, Features
from mixmatch_jax.models.layers import (
    Dense,
    Embedding,
    LayerNorm,
    MaskBias,
    States,
    TransformerLayer,
    mask_bias,
    run_layer,
)
from mixmatch_jax.models.region_encoders import NeighborLayer
from mixmatch_jax.ops import Dropout


class WordEmbedder(nnx.Module):
    """BERT's sum of word, position and segment embeddings, normalised.

    With `all_padded`, row 0 of the position and segment tables gets no gradient, as in LXMERT's own
    code, which sets `padding_idx=0` on all three tables.
    """

    def __init__(self, config: ModelConfig, *, all_padded: bool) -> None:
        sizes = config.architecture
        self.words = Embedding(config.vocab_size, sizes.width)
        self.positions = Embedding(sizes.max_positions, sizes.width, padded=all_padded)
        self.segments = Embedding(2, sizes.width, padded=all_padded)
        self.norm = LayerNorm(sizes.width)

    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch tokens width"]:
        positions = self.positions(jnp.arange(ids.shape[-1]))
        return self.norm(self.words(ids) + positions + self.segments(jnp.zeros(1, int)))


class Encoder(nnx.Module):
    """A vision-and-language transformer, pooled at the first word.

    A subclass creates the region embedder and the cross layers.

    Attributes:
        all_padded: see `WordEmbedder`.
        word_embedder: a `WordEmbedder`, unless the words come as something other than ids.
        cross: layers with the signature of `lxmert.CrossLayer`.
        ordered: whether each of a row's pictures has a role of its own, such as left or right.
        num_pooled: how many pooled vectors the head concatenates. Unordered ones are summed to one.
    """

    all_padded: ClassVar[bool]
    word_embedder: Any
    region_embedder: Any
    cross: nnx.List[Any]

    def __init__(self, config: ModelConfig, compute: Compute, words: nnx.Module | None) -> None:
        sizes = config.architecture
        self.word_embedder = words or WordEmbedder(config, all_padded=self.all_padded)
        self.compute, self.neighbors = compute, sizes.neighbors
        self.ordered = bool(config.task and config.task.ordered)
        self.num_pooled = 1
        if config.task and self.ordered and not sizes.across_images:
            self.num_pooled = max(1, config.task.num_images)
        object_layer = TransformerLayer if sizes.region_encoder == "transformer" else NeighborLayer
        self.language = nnx.List(TransformerLayer(sizes) for _ in range(sizes.language_layers))
        self.objects = nnx.List[Any](object_layer(sizes) for _ in range(sizes.object_layers))
        self.pooler = Dense(sizes.width, sizes.width, width=sizes.width)

    def embed_regions(
        self, features: Float[Array, "*regions feature"], boxes: Float[Array, "*regions 4"]
    ) -> Float[Array, "*regions width"]:
        return self.region_embedder(features, boxes)

    def trains(self, name: str) -> bool:
        """Whether the pooled output depends on this weight."""
        return True

    def embed(self, inputs: Inputs, key: PRNGKeyArray | None = None) -> Embeddings:
        dropout, dtype = Dropout.from_key(self.compute.dropout, key), self.compute.dtype
        words = self.word_embedder(jnp.asarray(inputs.token_ids))
        # Boxes stay in float32: bfloat16 would blur them by a pixel or two.
        regions = self.embed_regions(jnp.asarray(inputs.features, dtype), jnp.asarray(inputs.boxes))
        return Embeddings(
            words=dropout(words.astype(dtype)),
            word_mask=jnp.asarray(inputs.token_mask, jnp.float32),
            regions=dropout(regions.astype(dtype)),
            region_mask=jnp.asarray(inputs.region_mask, jnp.float32),
            boxes=jnp.where(inputs.region_mask[..., None], inputs.boxes, 0),
        )

    def encode(self, embeddings: Embeddings, key: PRNGKeyArray | None = None) -> Features:
        """One pooled vector for each image or, with `across_images`, one for the whole row.

        Unless the pictures are `ordered`, a missing picture's vector is zero, so that it adds
        nothing to their sum.
        """
        words, _ = self.sequences(embeddings, key, pooled_only=True)
        pooled = self.pool(words)
        return pooled if self.ordered else pooled * self.presence(embeddings)[..., None]

    def presence(self, embeddings: Embeddings) -> Float[Array, "batch images"]:
        """The weight of each pooled vector: 1 for a picture, 0 for a missing one.

        Mixup gives values between the two. In a row without any picture the first vector has weight
        1, so that the sentence still counts.
        """
        present = embeddings.region_mask.max(-1)
        return present + (1 - present.max(-1, keepdims=True)) * (jnp.arange(present.shape[1]) == 0)

    def pool(self, words: Float[Array, "batch images tokens width"]) -> Features:
        return jnp.tanh(self.pooler(words[..., 0, :]).astype(jnp.float32))

    def sequences(
        self, embeddings: Embeddings, key: PRNGKeyArray | None = None, *, pooled_only: bool = False
    ) -> tuple[
        Float[Array, "batch images tokens width"], Float[Array, "batch images regions width"]
    ]:
        """The last layer's word and region states, for each image.

        With `pooled_only`, the last cross layer computes only the first word, which is all that
        `pool` needs, and the region states that are returned are that layer's inputs.
        """
        dropout = Dropout.from_key(self.compute.dropout, key)
        # The sentence is encoded once. Its image axis of length 1 broadcasts in the cross layers.
        words, word_bias = embeddings.words[:, None], mask_bias(embeddings.word_mask)[:, None]
        regions, graph = embeddings.regions, self.graph(embeddings)
        run = functools.partial(run_layer, rematerialize=self.compute.rematerialize)
        for layer in self.language:
            words = run(layer, words, word_bias, dropout.fork())
        for layer in self.objects:
            regions = run(layer, regions, graph, dropout.fork())
        regions, region_bias = self.for_cross_layers(regions, embeddings.region_mask)
        for cross in self.cross:
            arguments = words, word_bias, regions, region_bias, dropout.fork()
            words, regions = run(
                cross, *arguments, first_only=pooled_only and cross is self.cross[-1]
            )
        return words, regions

    @abc.abstractmethod
    def for_cross_layers(
        self, regions: States, mask: Float[Array, "batch images regions"]
    ) -> tuple[States, MaskBias]:
        """Turns the object layers' output into the cross layers' regions and attention bias."""

    def graph(self, embeddings: Embeddings) -> Any:
        """Which regions each region reads in the object layers: a mask's bias, or neighbours."""
        mask = embeddings.region_mask
        if not self.objects or isinstance(self.objects[0], TransformerLayer):
            return mask_bias(mask)
        assert embeddings.boxes is not None
        # Mixup with a padded region scales a box and its mask alike, so dividing restores the box.
        boxes = embeddings.boxes / jnp.where(mask > 0, mask, 1)[..., None]
        return self.objects[0].block.graph(boxes, mask, self.neighbors)

    def layers_above(self, name: str) -> int:
        """How many layers lie between a weight of this encoder and the pooler."""
        part, index = name.split("/")[:2]
        language, objects, cross = len(self.language), len(self.objects), len(self.cross)
        depths = {"cross": cross, "language": cross + language, "objects": cross + objects}
        if part in depths:
            return depths[part] - int(index)
        feeds = {
            "word_embedder": "language",
            "region_embedder": "objects",
            "time_embedder": "cross",
        }
        return depths[feeds[part]] + 1 if part in feeds else 0
