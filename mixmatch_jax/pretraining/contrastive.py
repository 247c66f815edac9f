"""Telling which sentence of a batch belongs to which images."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Inputs
from mixmatch_jax.methods.base import Outcome
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.models.interface import Features, Model
from mixmatch_jax.models.layers import MASKED_SCORE
from mixmatch_jax.pretraining.masked import Pairs
from mixmatch_jax.training.step import Objective


class HeadlessModel(Classifier):
    """Leaves a task's head, if it has one, as it is."""

    def trains(self, name: str) -> bool:
        return super().trains(name) and not name.startswith("head/")


def separate_features(
    model: Model, inputs: Inputs, key: PRNGKeyArray
) -> tuple[Float[Array, "batch width"], Features]:
    """The sentence beside one blank region, and each image beside only the [CLS] token.

    Any backbone can so encode each modality by itself, without weights of its own for that.
    """
    embed_key, sentence_key, image_key = jax.random.split(key, 3)
    both = model.embed(inputs, embed_key)
    # Not zeros, at which a new layer's normalisation would have no finite gradient.
    blank = jnp.resize(jnp.array([1, -1], both.regions.dtype), both.regions[:, :1, :1].shape)
    sentences = both._replace(
        regions=blank,
        region_mask=jnp.ones_like(both.region_mask[:, :1, :1]),
        boxes=jnp.zeros((len(blank), 1, 1, 4)),
    )
    images = both._replace(words=both.words[:, :1], word_mask=both.word_mask[:, :1])
    return model.encode(sentences, sentence_key)[:, 0], model.encode(images, image_key)


@dataclasses.dataclass(frozen=True)
class Contrastive:
    """`ops.contrastive_loss` over the global batch.

    Duplicates of a sentence are not used as its negatives.
    """

    temperature: float

    def init(self, num_classes: int) -> Any:
        return {}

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
class WithContrastive:
    """Another objective on its own batch, plus the contrastive loss on a batch of pairs."""

    main: Objective
    contrastive: Contrastive
    weight: float

    def init(self, num_classes: int) -> Any:
        return self.main.init(num_classes)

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
