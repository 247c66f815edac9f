"""LXMERT's pre-training objectives: masked words, masked regions and image-text matching.

A masked region's target may be its visual word (Sun et al. 2019), the nearest k-means centre to its
features.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.cluster.vq
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from mixmatch_jax.batch import AnyArray, Inputs
from mixmatch_jax.data.dataset import NO_CLASS, Dataset
from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Metrics, Objective, Outcome
from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.classifier import EncoderClassifier, Head
from mixmatch_jax.models.config import Compute, ModelConfig

MASK_RATE = 0.15
DATA_SPECIFIC_HEADS = ("object_head/", "visual_word_head/")
"""Heads that are drawn anew in each run, as they predict one data set's classes or centres."""

Centers = Float[np.ndarray, "words feature"]

_REGIONS_PER_WORD = 40
_MIN_REGIONS = 10_000
_IMAGES_PER_READ = 64
_cross_entropy = optax.softmax_cross_entropy_with_integer_labels


class Pairs(NamedTuple):
    """Sentences with their images, and each region's class where the data has some."""

    inputs: Inputs
    classes: Int[AnyArray, "batch images regions"] | None = None


class MaskedModel(EncoderClassifier):
    """An encoder with a head for each objective. A task's head, if it has one, is not trained."""

    def __init__(
        self, config: ModelConfig, compute: Compute, object_classes: int = 0, visual_words: int = 0
    ) -> None:
        super().__init__(config, compute)
        width = config.architecture.width
        self.word_head = Head(width, width, width=width)
        self.word_bias = weight(config.vocab_size)
        if visual_words:
            self.visual_word_head = Head(width, visual_words, width=width)
        else:
            self.region_head = Head(width, config.feature_size, width=width)
        if object_classes:
            self.object_head = Head(width, object_classes, width=width)
        self.match_head = Head(width, 2, width=width)

    def word_logits(
        self, states: Float[Array, "*words width"]
    ) -> Float[Array, "*words vocabulary"]:
        return self.encoder.word_embedder.words.scores(self.word_head(states)) + self.word_bias[...]

    def trains(self, name: str) -> bool:
        return not name.startswith("head/")


@dataclasses.dataclass(frozen=True)
class Corruption:
    """A batch with some sentences swapped and some words and regions masked.

    Attributes:
        inputs: what the model reads.
        original: the batch after swapping but before masking, which holds the targets.
        matched: whether each row still has its own sentence.
    """

    inputs: Inputs
    original: Inputs
    matched: Bool[Array, " batch"]
    masked_words: Bool[Array, "batch tokens"]
    masked_regions: Bool[AnyArray, "batch images regions"]


@dataclasses.dataclass(frozen=True)
class MaskedPairs(Objective):
    """The sum of the mean losses on masked words, on masked regions and on matching.

    For a masked region, the model predicts its features under a smooth L1 loss or, with `centers`,
    its visual word. If the region has a class, the model predicts that too. All losses but the
    features' are cross-entropies.
    """

    mask_id: int
    vocab_size: int
    centers: Centers | None = None

    def corrupt(self, inputs: Inputs, key: PRNGKeyArray) -> Corruption:
        """Gives half the rows the previous row's sentence, and masks 15% of words and regions.

        As in BERT, a masked word becomes [MASK] with probability 0.8, a random word with 0.1, and
        otherwise stays. A masked region's features become zeros.
        """
        swap_key, word_key, kind_key, random_key, region_key = jax.random.split(key, 5)
        swapped = jax.random.bernoulli(swap_key, 0.5, (len(inputs.token_ids), 1))
        ids, mask = (jnp.where(swapped, jnp.roll(rows, 1, axis=0), rows) for rows in inputs[:2])
        original = inputs._replace(token_ids=ids, token_mask=mask)

        positions = jnp.arange(ids.shape[1])
        # [CLS], [SEP] and padding are never masked.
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
        matched = (ids == inputs.token_ids).all(1)  # the previous row may have the same sentence
        return Corruption(
            original._replace(token_ids=shown, features=features), original, matched, words, regions
        )

    def loss(
        self,
        model: MaskedModel,
        teacher: MaskedModel,
        state: Any,
        batch: Pairs,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        corrupt_key, embed_key, encode_key = jax.random.split(key, 3)
        corruption = self.corrupt(batch.inputs, corrupt_key)
        ids, embeddings = corruption.original.token_ids, model.embed(corruption.inputs, embed_key)
        words, regions = model.encoder.sequences(embeddings, encode_key)
        present = model.encoder.presence(embeddings)[..., None] > 0
        word_logits = model.word_logits(words.astype(jnp.float32).mean(1, where=present[..., None]))
        match_logits = model.match_head(model.encoder.pool(words).sum(1, where=present))
        by_image = regions.reshape(embeddings.regions.shape)  # `across_images` joins the images
        losses = {
            "word_loss": _mean(_cross_entropy(word_logits, ids), corruption.masked_words),
            **self._region_losses(model, by_image, corruption, batch.classes),
            "match_loss": _cross_entropy(match_logits, corruption.matched.astype(int)).mean(),
        }
        accuracies = {
            "accuracy": _mean(word_logits.argmax(-1) == ids, corruption.masked_words),
            "match_accuracy": (match_logits.argmax(-1) == corruption.matched).mean(),
        }
        return Outcome(jnp.stack(list(losses.values())).sum(), state, losses | accuracies)

    def _region_losses(
        self,
        model: MaskedModel,
        states: Float[Array, "batch images regions width"],
        corruption: Corruption,
        classes: Int[AnyArray, "batch images regions"] | None,
    ) -> Metrics:
        features, masked = corruption.original.features, corruption.masked_regions
        if self.centers is None:
            predicted = model.region_head(states).astype(jnp.float32)
            each = optax.huber_loss(predicted, features).mean(-1)
        else:
            logits = model.visual_word_head(states).astype(jnp.float32)
            each = _cross_entropy(logits, nearest_words(features, self.centers))
        losses = {"region_loss": _mean(each, masked)}
        if classes is not None:
            logits = model.object_head(states).astype(jnp.float32)
            each = _cross_entropy(logits, jnp.maximum(classes, 0))
            losses["object_loss"] = _mean(each, masked & (classes != NO_CLASS))
        return losses


def _mean(values: Array, chosen: Bool[AnyArray, "*shape"]) -> Float[Array, ""]:
    return jnp.where(chosen, values, 0).sum() / jnp.maximum(1, chosen.sum())


def cluster_regions(dataset: Dataset, count: int, seed: int) -> Centers:
    """Runs k-means on a sample of the train split's regions.

    The result depends only on the data and the seed, so a resumed run finds the same centres.
    """
    rng = np.random.default_rng(seed)
    regions = _sample(dataset, max(_MIN_REGIONS, _REGIONS_PER_WORD * count), rng)
    distinct = np.unique(regions, axis=0)
    require(
        len(distinct) >= count,
        f"visual_words is {count}, and {len(regions):,} regions of the train split hold only "
        f"{len(distinct):,} different ones; use fewer.",
    )
    return scipy.cluster.vq.kmeans2(regions, rng.choice(distinct, count, replace=False), iter=20)[0]


def nearest_words(
    features: Float[AnyArray, "*regions feature"], centers: Centers
) -> Int[Array, "*regions"]:
    """The index of the centre that is nearest to each region, by Euclidean distance."""
    overlaps = jnp.matmul(features, centers.T, precision="highest")
    return (np.square(centers).sum(-1) - 2 * overlaps).argmin(-1)


def _sample(
    dataset: Dataset, size: int, rng: np.random.Generator
) -> Float[np.ndarray, "regions feature"]:
    """The regions of random train pictures: at least `size` of them, or all that there are."""
    ids = sorted({id for example in dataset.split("train") for id in example.images})
    rows = rng.permutation([dataset.image_rows[id] for id in ids])
    found = []
    for start in range(0, len(rows), _IMAGES_PER_READ):
        regions = dataset.images.read(rows[start : start + _IMAGES_PER_READ])
        found.append(regions.features[regions.mask])
        if sum(map(len, found)) >= size:
            break
    return np.concatenate(found, dtype=np.float32)
