"""Running a model on one view of the examples, with noise on their embeddings.

A view is an augmented copy of an example, which the batch provides. The noise comes on top of that
augmentation, and keeps every word and region.
"""

import functools
from collections.abc import Callable, Collection, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Inputs
from mixmatch_jax.models.interface import Embeddings, Features, Logits, Model

LABELED_STRONG, UNLABELED_STRONG = "labeled_strong", "unlabeled_strong"

Noise = Float[Array, " batch"] | float
Vectors = Sequence[Float[Array, "batch *positions width"]]


def vectors_in(
    embeddings: Embeddings, except_fields: Collection[str] = ()
) -> tuple[Vectors, Callable[[Vectors], Embeddings]]:
    """The arrays that may be perturbed, and a function that puts others in their place.

    A model may embed into any tree of arrays. Left out are integers, arrays whose names end in
    "mask" or "boxes", and the top-level fields in `except_fields`.
    """
    name = functools.partial(jax.tree_util.keystr, simple=True)
    leaves, structure = jax.tree.flatten_with_path(embeddings)
    vectors = {
        path: array
        for path, array in leaves
        if jnp.isdtype(array.dtype, "real floating")
        and not name(path).endswith(("mask", "boxes"))
        and name(path[:1]) not in except_fields
    }

    def with_vectors(others: Vectors) -> Embeddings:
        new = dict(zip(vectors, others, strict=True))
        return jax.tree.unflatten(structure, [new.get(path, array) for path, array in leaves])

    return list(vectors.values()), with_vectors


def perturbed(embeddings: Embeddings, noise: Noise, key: PRNGKeyArray) -> Embeddings:
    """The embeddings times Gaussian noise of mean 1 and standard deviation `noise`."""
    if isinstance(noise, int | float) and not noise:
        return embeddings
    vectors, with_vectors = vectors_in(embeddings)
    pairs = zip(vectors, jax.random.split(key, len(vectors)), strict=True)
    return with_vectors([ops.multiplicative_noise(array, noise, each) for array, each in pairs])


def training_embeddings(
    model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray
) -> Embeddings:
    """Embeddings with dropout and noise."""
    dropout_key, noise_key = jax.random.split(key)
    return perturbed(model.embed(inputs, dropout_key), noise, noise_key)


def training_features(model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray) -> Features:
    embed_key, encode_key = jax.random.split(key)
    return model.encode(training_embeddings(model, inputs, noise, embed_key), encode_key)


def training_logits(model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray) -> Logits:
    """Logits with dropout and noise, to train on."""
    return model.classify(training_features(model, inputs, noise, key))


def guess_features(model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray) -> Features:
    return jax.lax.stop_gradient(model.encode(perturbed(model.embed(inputs), noise, key)))


def guess_logits(model: Model, inputs: Inputs, noise: Noise, key: PRNGKeyArray) -> Logits:
    """Logits to make guesses from: with noise, but without dropout or gradient."""
    return jax.lax.stop_gradient(model.classify(guess_features(model, inputs, noise, key)))
