"""Virtual adversarial training (Miyato et al. 2018), on the embeddings."""

import dataclasses
import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.methods.base import (
    Outcome,
    SemiSupervised,
    as_choices,
    labeled_loss,
    with_guesses,
)
from mixmatch_jax.methods.views import Vectors, vectors_in
from mixmatch_jax.models.interface import Embeddings, Logits, Model
from mixmatch_jax.task import KINDS


@dataclasses.dataclass(slots=True)
class Vat(SemiSupervised):
    """Makes the prediction robust to the small perturbation r that would change it most.

    The unlabelled loss is KL(guess ‖ prediction at the embeddings + r). A model may list, in an
    attribute `frozen_head_inputs`, the fields of its embeddings that only an untrained head reads.
    Those are not perturbed, since they would use up r's length where nothing can learn.

    Attributes:
        radius: the norm of an example's whole r, as a fraction of the norm of one of its
            embedding vectors. That makes one value suit models of any width.
    """

    kinds: ClassVar[Collection[str]] = tuple(KINDS)

    radius: float = 0.1

    def loss(
        self,
        model: Model,
        teacher: Model,
        state: Any,
        batch: Batch,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> Outcome:
        assert batch.unlabeled is not None
        search_key, embed_key, encode_key = jax.random.split(key, 3)
        plain, steps = jax.lax.stop_gradient(self._search(model, batch, search_key))
        both = ops.BatchJoin.of(batch.labeled, batch.unlabeled)
        inputs = both.join(batch.labeled, batch.unlabeled)
        vectors, with_vectors = _perturbable(model, model.embed(inputs, embed_key))
        no_steps = [jnp.zeros((both.first_size, *step.shape[1:])) for step in steps]
        moved = with_vectors(_moved(vectors, both.join(no_steps, list(steps))))
        logits, trained = both.split(model.classify(model.encode(moved, encode_key)))

        guesses = self.guesses(plain, batch)
        labeled = labeled_loss(logits, batch)
        unlabeled = ops.row_mean(ops.kl_divergence(as_choices(trained, batch), guesses))
        outcome = self.outcome(labeled, unlabeled, state, progress)
        return with_guesses(outcome, guesses)

    def _search(self, model: Model, batch: Batch, key: PRNGKeyArray) -> tuple[Logits, Vectors]:
        """The unlabelled examples' logits without dropout, and r from one power iteration."""
        assert batch.unlabeled is not None
        vectors, with_vectors = _perturbable(model, model.embed(batch.unlabeled))
        plain = model.classify(model.encode(with_vectors(vectors)))

        def divergence(steps: Vectors) -> Float[Array, ""]:
            logits = model.classify(model.encode(with_vectors(_moved(vectors, steps))))
            before = jax.nn.softmax(as_choices(plain, batch))
            return ops.cross_entropy(as_choices(logits, batch), before).sum()

        positions = sum(math.prod(each.shape[1:-1]) for each in vectors)
        length = self.radius * _lengths(vectors) / positions**0.5
        keys = jax.random.split(key, len(vectors))
        start = [jax.random.normal(k, each.shape) for k, each in zip(keys, vectors, strict=True)]
        # VAT's authors probe with a step of 1e-6, which float32 embeddings would round away.
        return plain, _scaled(jax.grad(divergence)(_scaled(start, length)), length)


def _perturbable(
    model: Model, embeddings: Embeddings
) -> tuple[Vectors, Callable[[Vectors], Embeddings]]:
    return vectors_in(embeddings, except_fields=getattr(model, "frozen_head_inputs", ()))


def _moved(vectors: Vectors, steps: Vectors) -> Vectors:
    return [(old + step).astype(old.dtype) for old, step in zip(vectors, steps, strict=True)]


def _lengths(vectors: Vectors) -> Float[Array, " batch"]:
    """Each example's Euclidean norm over all the arrays."""
    rows = jnp.hstack([jax.lax.collapse(each, 1) for each in vectors], dtype=jnp.float32)
    largest = jnp.abs(rows).max(1) + 1e-30  # a confident model's gradients underflow when squared
    return largest * jnp.linalg.norm(rows / largest[:, None], axis=1)


def _scaled(vectors: Vectors, length: Float[Array, " batch"]) -> Vectors:
    """The arrays, rescaled so that each example has this norm."""
    factors = length / (_lengths(vectors) + 1e-30)
    return [jnp.einsum("b,b...->b...", factors, each) for each in vectors]
