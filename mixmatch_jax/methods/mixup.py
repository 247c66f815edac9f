"""mixup between labelled examples: the paper's Table 4."""

import dataclasses
from typing import Any

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Method, Outcome, one_hot_labels
from mixmatch_jax.models.interface import Model, features_of


@dataclasses.dataclass(slots=True)
class Mixup(Method):
    """Cross-entropy on pooled features mixed with a shuffled copy of the batch.

    Attributes:
        alpha: mixing weights are drawn from Beta(alpha, alpha).
        add_plain_loss: also take the cross-entropy of the unmixed examples. The authors' code
            does; the paper's text says mixed examples only.
    """

    alpha: float = 0.75
    add_plain_loss: bool = True

    def validate(self) -> None:
        require(self.alpha > 0, f"mixup's alpha is {self.alpha}; it must be above 0.")

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        dropout_key, mixing_key = jax.random.split(key)
        features = features_of(model, batch.labeled, dropout_key)
        plain_logits = model.classify(features)
        labels = one_hot_labels(batch, plain_logits)
        mixing = ops.draw_mixing(mixing_key, len(labels), alpha=self.alpha, keep_larger=False)
        mixed_features, targets = ops.mixup((features, labels), mixing)
        mixed = ops.cross_entropy(model.classify(mixed_features), targets).mean()
        plain = ops.cross_entropy(plain_logits, labels).mean()
        loss = mixed + plain if self.add_plain_loss else mixed
        return Outcome(loss, state, {"mixed_loss": mixed, "plain_loss": plain})
