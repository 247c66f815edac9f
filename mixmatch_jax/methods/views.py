"""Views of an example: its embeddings under noise, with dropout or without.

Noise is the only augmentation, as it keeps every word and region. Swapping images, dropping
regions or masking words can make a true sentence false.
"""

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax import ops
from mixmatch_jax.batch import Inputs
from mixmatch_jax.models.interface import Embeddings, Logits, Model

Noise = Float[Array, " batch"] | float


def perturbed(embeddings: Embeddings, noise: Noise, key: PRNGKeyArray) -> Embeddings:
    if isinstance(noise, int | float) and not noise:
        return embeddings
    word_key, region_key = jax.random.split(key)
    return embeddings._replace(
        words=ops.multiplicative_noise(embeddings.words, noise, word_key),
        regions=ops.multiplicative_noise(embeddings.regions, noise, region_key),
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
