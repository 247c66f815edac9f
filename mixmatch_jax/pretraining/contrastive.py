"""The contrastive objective: matching each sentence of a batch with its own images."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Inputs
from mixmatch_jax.methods.base import Objective, Outcome
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.interface import Features, Model
from mixmatch_jax.models.layers import MASKED_SCORE, blank_states
from mixmatch_jax.pretraining.masked import Pairs


class HeadlessModel(EncoderClassifier):
    """A classifier whose head, if it has one, is not trained."""

    def trains(self, name: str) -> bool:
        return super().trains(name) and not name.startswith("head/")


def separate_features(
    model: Model, inputs: Inputs, key: PRNGKeyArray
) -> tuple[Float[Array, "batch width"], Features]:
    """Encodes the sentences and the images separately, with the same joint encoder.

    A sentence is paired with one blank region, and each image with only the [CLS] token. So any
    backbone can encode one modality alone, and needs no extra weights for it.
    """
    embed_key, sentence_key, image_key = jax.random.split(key, 3)
    both = model.embed(inputs, embed_key)
    blank = blank_states(both.regions[:, :1, :1].shape, both.regions.dtype)
    sentences = both._replace(
        regions=blank,
        region_mask=jnp.ones_like(both.region_mask[:, :1, :1]),
        boxes=jnp.zeros((len(blank), 1, 1, 4)),
    )
    images = both._replace(words=both.words[:, :1], word_mask=both.word_mask[:, :1])
    return model.encode(sentences, sentence_key)[:, 0], model.encode(images, image_key)


@dataclasses.dataclass(frozen=True)
class Contrastive(Objective):
    """`ops.contrastive_loss` over the global batch.

    Duplicates of a sentence are not used as its negatives.
    """

    temperature: float

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Pairs,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        ids = batch.inputs.token_ids
        sentences, images = separate_features(model, batch.inputs, key)
        cosines = optax.cosine_similarity(sentences[:, None, None], images[None], epsilon=1e-6)
        own = jnp.arange(len(sentences))
        repeats = (ids[:, None] == ids).all(-1) & (own[:, None] != own)
        missing = ~images.any(-1)  # the encoder gives such a picture a vector of zeros
        scores = jnp.where(repeats[..., None] | missing, MASKED_SCORE, cosines / self.temperature)
        loss = ops.contrastive_loss(scores)
        found = scores.max(-1).argmax(-1) == own
        return Outcome(loss, state, {"contrastive_loss": loss, "accuracy": found.mean()})


@dataclasses.dataclass(frozen=True)
class WithContrastive(Objective):
    """Adds the weighted contrastive loss to another objective. Each has a batch of its own."""

    main: Objective
    contrastive: Contrastive
    weight: float

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: tuple[Any, Pairs],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        main_key, pair_key = jax.random.split(key)
        main = self.main.loss(model, teacher, state, batch[0], progress, main_key)
        pairs = self.contrastive.loss(model, teacher, {}, batch[1], progress, pair_key)
        metrics = {
            "contrastive_loss": pairs.loss,
            "contrastive_accuracy": pairs.metrics["accuracy"],
        }
        return Outcome(main.loss + self.weight * pairs.loss, main.state, main.metrics | metrics)
