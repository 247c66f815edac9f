"""mixup between labelled examples: the paper's Table 4."""

import dataclasses
from typing import Any

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import Method, Outcome, mixing_site, one_hot_labels
from mixmatch_jax.models.interface import Model


@dataclasses.dataclass(slots=True)
class Mixup(Method):
    """Cross-entropy of examples mixed with a shuffled copy of the batch.

    Attributes:
        alpha: mixing weights are drawn from Beta(alpha, alpha).
        add_plain_loss: also take the cross-entropy of the unmixed examples. The authors' code
            does; the paper's text says mixed examples only.
        site: mixes at the pooled "features" or at the "embeddings".
    """

    alpha: float = 0.75
    add_plain_loss: bool = True
    site: str = mixing_site()

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        embed_key, encode_key, mixing_key = jax.random.split(key, 3)
        mixing = ops.draw_mixing(mixing_key, len(batch.labels), alpha=self.alpha, keep_larger=False)
        embeddings = model.embed(batch.labeled, embed_key)
        features = model.encode(embeddings, encode_key)
        if self.site == "features":
            mixed_logits = model.classify(ops.mixup(features, mixing))
        else:
            mixed_logits = model.classify(model.encode(ops.mixup(embeddings, mixing), encode_key))
        labels = one_hot_labels(batch, mixed_logits)
        losses = {"mixed_loss": ops.cross_entropy(mixed_logits, ops.mixup(labels, mixing)).mean()}
        if self.add_plain_loss:
            losses["plain_loss"] = ops.cross_entropy(model.classify(features), labels).mean()
        return Outcome(losses["mixed_loss"] + losses.get("plain_loss", 0), state, losses)
