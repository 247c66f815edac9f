"""LXMERT's own objectives, which need only pairs: masked words, masked regions and matching."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from mixmatch_jax.batch import AnyArray, Inputs
from mixmatch_jax.methods.base import Outcome
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.classifier import Classifier, Head
from mixmatch_jax.models.config import Compute, ModelConfig

MASK_RATE = 0.15


class MaskedModel(Classifier):
    """An encoder with a head for each objective. A task's head, if it has one, is left as it is."""

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        super().__init__(config, compute)
        width = config.architecture.width
        self.word_head = Head(width, width, width=width)
        self.word_bias = weight(config.vocab_size)
        self.region_head = Head(width, config.feature_size, width=width)
        self.match_head = Head(width, 2, width=width)

    def word_logits(
        self, states: Float[Array, "*words width"]
    ) -> Float[Array, "*words vocabulary"]:
        return self.encoder.word_embedder.words.scores(self.word_head(states)) + self.word_bias[...]

    def trains(self, name: str) -> bool:
        return not name.startswith("head/")


@dataclasses.dataclass(frozen=True)
class Corruption:
    """A batch made harder, with what was done to it. `original` has the swapped sentences."""

    inputs: Inputs
    original: Inputs
    matched: Bool[Array, " batch"]
    hidden_words: Bool[Array, "batch tokens"]
    hidden_regions: Bool[AnyArray, "batch images regions"]


@dataclasses.dataclass(frozen=True)
class MaskedPairs:
    """The sum of three means: cross-entropy of hidden words, smooth L1 of hidden regions'
    features, and cross-entropy of whether the sentence belongs to its images."""

    mask_id: int
    vocab_size: int

    def init(self, num_classes: int) -> Any:
        return {}

    def corrupt(self, inputs: Inputs, key: PRNGKeyArray) -> Corruption:
        """Half the examples take their neighbour's sentence, and 15% of words and regions hide.

        As in BERT, a hidden word becomes [MASK] 8 times in 10, a random word once, and stays once.
        """
        swap_key, word_key, kind_key, random_key, region_key = jax.random.split(key, 5)
        swapped = jax.random.bernoulli(swap_key, 0.5, (len(inputs.token_ids), 1))
        ids, mask = (jnp.where(swapped, jnp.roll(rows, 1, axis=0), rows) for rows in inputs[:2])
        original = inputs._replace(token_ids=ids, token_mask=mask)

        positions = jnp.arange(ids.shape[1])
        ordinary = (positions > 0) & (positions < mask.sum(1, keepdims=True) - 1)
        words = ordinary & jax.random.bernoulli(word_key, MASK_RATE, ids.shape)
        kind = jax.random.uniform(kind_key, ids.shape)
        random_ids = jax.random.randint(random_key, ids.shape, 0, self.vocab_size)
        shown = jnp.select(
            [words & (kind < 0.8), words & (kind < 0.9)], [self.mask_id, random_ids], ids
        )
        regions = inputs.region_mask & jax.random.bernoulli(
            region_key, MASK_RATE, inputs.region_mask.shape
        )
        features = jnp.where(regions[..., None], 0, inputs.features)
        matched = (ids == inputs.token_ids).all(1)  # a neighbour may have the very same sentence
        return Corruption(
            original._replace(token_ids=shown, features=features), original, matched, words, regions
        )

    def loss(
        self,
        model: MaskedModel,
        teacher: MaskedModel,
        state: Any,
        batch: Inputs,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        corrupt_key, embed_key, encode_key = jax.random.split(key, 3)
        corruption = self.corrupt(batch, corrupt_key)
        original, entropy = corruption.original, optax.softmax_cross_entropy_with_integer_labels
        words, regions = model.encoder.sequences(
            model.embed(corruption.inputs, embed_key), encode_key
        )
        word_logits = model.word_logits(words.astype(jnp.float32).mean(1))
        features = model.region_head(regions).astype(jnp.float32)
        match_logits = model.match_head(model.encoder.pool(words).sum(1))
        losses = {
            "word_loss": _mean(entropy(word_logits, original.token_ids), corruption.hidden_words),
            "region_loss": _mean(
                optax.huber_loss(features, original.features).mean(-1), corruption.hidden_regions
            ),
            "match_loss": entropy(match_logits, corruption.matched.astype(int)).mean(),
        }
        accuracies = {
            "accuracy": _mean(
                word_logits.argmax(-1) == original.token_ids, corruption.hidden_words
            ),
            "match_accuracy": (match_logits.argmax(-1) == corruption.matched).mean(),
        }
        return Outcome(jnp.stack(list(losses.values())).sum(), state, losses | accuracies)


def _mean(values: Array, chosen: Bool[AnyArray, "*shape"]) -> Float[Array, ""]:
    return jnp.where(chosen, values, 0).sum() / jnp.maximum(1, chosen.sum())
