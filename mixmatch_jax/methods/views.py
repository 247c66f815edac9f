"""Views of an example: its embeddings under noise, with dropout or without.

Noise is the only augmentation, as it keeps every word and region. Swapping images, dropping
regions or masking words can make a true sentence false.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Inputs
from mixmatch_jax.models.interface import Embeddings, Logits, Model

Noise = Float[Array, " batch"] | float


def perturbed(embeddings: Embeddings, noise: Noise, key: PRNGKeyArray) -> Embeddings:
    """A user's own model may embed into any arrays. Of ours, the masks are left as they are."""
    if isinstance(noise, int | float) and not noise:
        return embeddings
    if isinstance(embeddings, Embeddings):
        words, regions = _noisy((embeddings.words, embeddings.regions), noise, key)
        return embeddings._replace(words=words, regions=regions)
    return _noisy(embeddings, noise, key)


def _noisy(tree: Any, noise: Noise, key: PRNGKeyArray) -> Any:
    arrays, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(
        structure,
        (
            ops.multiplicative_noise(array, noise, each)
            if jnp.isdtype(array.dtype, "real floating")
            else array
            for array, each in zip(arrays, jax.random.split(key, len(arrays)), strict=True)
        ),
    )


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
