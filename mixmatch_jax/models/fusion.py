"""Two towers with fusion layers over their tokens, with fine-tuned tower layers, or with both.

Fusion is LXMERT's cross layers, or a single stream, over the towers' token vectors. Its logits
start at zero, and are added to those of the linear head on the pooled vectors. With fusion, that
head is frozen.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax.batch import AnyArray, Inputs, TowerInputs
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.extractor import has_whole_picture
from mixmatch_jax.models.interface import Embeddings, Features, Logits, split_dropout_key
from mixmatch_jax.models.layers import Dense, LayerNorm
from mixmatch_jax.models.tuned_towers import TunedTowers
from mixmatch_jax.models.two_towers import TwoTowers, Vectors
from mixmatch_jax.ops import Dropout

FUSION = "fusion/"
"""The prefix of the names of fusion's weights."""
STANDARD = "standard/"
"""The prefix of the means and scales that standardise fusion's inputs."""
PROJECTIONS = {
    "words": f"{FUSION}encoder/word_embedder/projection/kernel",
    "regions": f"{FUSION}encoder/region_embedder/features/kernel",
}
"""The weights that project the towers' tokens to fusion's width."""


class FusedEmbeddings(NamedTuple):
    """The pooled vectors, which only the frozen head reads, and the tokens that fusion reads."""

    fixed: Vectors
    tokens: Embeddings


class _Standardizer(nnx.Module):
    """Standardises each feature with a fixed mean and scale, which come from the train split.

    A tower's token vectors share a large common component, which would otherwise drown the small
    differences between them.
    """

    def __init__(self, width: int) -> None:
        self.mean, self.scale = weight(width), weight(width, mean=1.0)

    def __call__(self, tokens: Float[AnyArray, "*tokens width"]) -> Float[Array, "*tokens width"]:
        mean, scale = jax.lax.stop_gradient((self.mean[...], self.scale[...]))
        return (tokens - mean) * scale


class _TokenProjector(nnx.Module):
    """A word embedder that projects a text tower's token vectors, in place of looking up ids.

    It prepends a learned token, whose final state is the one that is pooled.
    """

    def __init__(self, inputs: int, width: int) -> None:
        self.first = weight(width, std=1.0)
        self.projection = Dense(inputs, width, width=inputs)
        self.norm = LayerNorm(width)

    def __call__(
        self, tokens: Float[Array, "batch tokens inputs"]
    ) -> Float[Array, "batch 1+tokens width"]:
        first = jnp.tile(self.first[...], (len(tokens), 1, 1))
        return self.norm(jnp.hstack([first, self.projection(tokens)]))


def _fusion(config: ModelConfig, compute: Compute) -> EncoderClassifier:
    """A classifier over the towers' tokens, whose output layer starts at zero."""
    assert config.architecture.fusion
    sizes = dataclasses.replace(config.architecture, backbone=config.architecture.fusion)
    words = _TokenProjector(config.word_width, sizes.width)
    config = dataclasses.replace(config, architecture=sizes)
    return EncoderClassifier(config, compute, words, at_zero=True)


class FusedTowers(TwoTowers):
    """The `Model` for two towers with fusion, fine-tuned tower layers, or both.

    Its features are the towers' pooled vectors, concatenated with fusion's pooled output.
    """

    frozen_head_inputs = ("fixed",)
    """The fields of its embeddings that only the frozen head reads, which VAT does not perturb."""

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        super().__init__(config, compute)
        self.towers = TunedTowers(config, compute)
        self.fusion = _fusion(config, compute) if config.architecture.fusion else None
        if self.fusion:
            self.width = config.architecture.width
            self.text_width = sum(each.width for each in config.sources)
            self.whole_picture = int(has_whole_picture(config.extractor))
            self.standard = nnx.Dict(
                words=_Standardizer(config.word_width),
                whole=_Standardizer(config.feature_size),
                regions=_Standardizer(config.feature_size),
            )
            self.sentence = Dense(self.text_width, self.width, width=self.text_width)

    def embed(self, inputs: TowerInputs, key: PRNGKeyArray | None = None) -> Any:  # type: ignore[override]
        inputs = self.towers(inputs)
        if not self.fusion:
            return super().embed(inputs.vectors, key)
        # No dropout for the frozen head: fusion would memorise the rows to make up for the noise.
        vectors = super().embed(inputs.vectors)
        input_key, fusion_key = split_dropout_key(key)
        dropout = Dropout.from_key(self.dropout, input_key)
        whole, parts = jnp.split(jnp.asarray(inputs.pictures), [self.whole_picture], axis=2)
        regions = jnp.concatenate([self.standard.whole(whole), self.standard.regions(parts)], 2)
        words = dropout(self.standard.words(inputs.words))
        # `_TokenProjector` prepends a token, which is never masked.
        mask = jnp.pad(inputs.word_mask, ((0, 0), (1, 0)), constant_values=True)
        tokens = self.fusion.embed(
            Inputs(words, mask, dropout(regions), inputs.boxes, inputs.region_mask), fusion_key
        )
        # That token also gets the sentence's pooled vectors, whose length is 1 before this scaling.
        sentence = self.sentence(
            dropout(math.sqrt(self.text_width) * jnp.asarray(vectors[:, -self.text_width :]))
        )
        words = tokens.words.at[:, 0].add(sentence.astype(tokens.words.dtype))
        return FusedEmbeddings(vectors, tokens._replace(words=words))

    def encode(self, embeddings: Any, key: PRNGKeyArray | None = None) -> Features:
        adapter_key, fusion_key = split_dropout_key(key)
        if not self.fusion:
            return super().encode(embeddings, adapter_key)
        features = super().encode(embeddings.fixed)
        fused = self.fusion.encode(embeddings.tokens, fusion_key)
        if self.fusion.task and not self.fusion.task.ordered:
            # Summed here, so that the features' shape does not depend on the number of pictures.
            fused = fused.sum(1, keepdims=True)
        return jnp.concatenate([features, fused.reshape(len(fused), 1, -1)], axis=-1)

    def classify(self, features: Features) -> Logits:
        vectors, fused = jnp.split(features, [self.num_columns], axis=-1)
        logits = super().classify(vectors)
        if self.fusion:
            logits += self.fusion.classify(fused.reshape(len(fused), -1, self.width))
        return logits

    def trains(self, name: str) -> bool:
        part, _, rest = name.partition("/")
        if part in ("towers", "fusion"):
            return getattr(self, part).trains(rest)
        return part == "sentence" if self.fusion else super().trains(name)

    def layers_above(self, name: str) -> int:
        part, _, rest = name.partition("/")
        if part in ("towers", "fusion"):
            return getattr(self, part).layers_above(rest)
        return super().layers_above(name)
