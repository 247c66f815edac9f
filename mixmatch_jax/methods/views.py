"""Noise on an example's embeddings, with dropout or without.

It comes on top of the batch's own views, and keeps every word and region.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Inputs
from mixmatch_jax.models.interface import Embeddings, Logits, Model

LABELED_STRONG, UNLABELED_STRONG = "labeled_strong", "unlabeled_strong"

Noise = Float[Array, " batch"] | float
Vectors = Sequence[Float[Array, "batch *positions width"]]


def vectors_in(
    embeddings: Embeddings, *spared: str
) -> tuple[Vectors, Callable[[Vectors], Embeddings]]:
    """The arrays that may be perturbed, and a function that puts others in their place.

    A model may embed into any tree. Integers stay as they are, as do arrays whose names end
    in "mask", "boxes" or one of `spared`.
    """
    leaves, structure = jax.tree.flatten_with_path(embeddings)
    vectors = {
        path: array
        for path, array in leaves
        if jnp.isdtype(array.dtype, "real floating")
        and not jax.tree_util.keystr(path, simple=True).endswith(("mask", "boxes", *spared))
    }

    def replaced(others: Vectors) -> Embeddings:
        new = dict(zip(vectors, others, strict=True))
        return jax.tree.unflatten(structure, [new.get(path, array) for path, array in leaves])

    return list(vectors.values()), replaced


def perturbed(embeddings: Embeddings, noise: Noise, key: PRNGKeyArray) -> Embeddings:
    if isinstance(noise, int | float) and not noise:
        return embeddings
    vectors, replaced = vectors_in(embeddings)
    pairs = zip(vectors, jax.random.split(key, len(vectors)), strict=True)
    return replaced([ops.multiplicative_noise(array, noise, each) for array, each in pairs])


def training_embeddings(
    model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray
) -> Embeddings:
    dropout_key, noise_key = jax.random.split(key)
    return perturbed(model.embed(inputs, dropout_key), noise, noise_key)


def training_logits(model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray) -> Logits:
    embed_key, encode_key = jax.random.split(key)
    embeddings = training_embeddings(model, inputs, noise, embed_key)
    return model.classify(model.encode(embeddings, encode_key))


def guess_logits(model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray) -> Logits:
    """Without dropout or gradient."""
    embeddings = perturbed(model.embed(inputs), noise, key)
    return jax.lax.stop_gradient(model.classify(model.encode(embeddings)))
