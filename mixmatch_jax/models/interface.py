"""The interface through which semi-supervised methods use a model."""

from typing import NamedTuple, Protocol

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from mixmatch_jax.batch import Inputs


class Embeddings(NamedTuple):
    """The embedded words and regions. The masks are floats, so that mixup can mix them too.

    Region encoders find neighbours by `boxes`, which are 0 where a region is padding.
    """

    words: Float[Array, "batch tokens width"]
    word_mask: Float[Array, "batch tokens"]
    regions: Float[Array, "batch images regions width"]
    region_mask: Float[Array, "batch images regions"]
    boxes: Float[Array, "batch images regions 4"] | None = None


Features = Float[Array, "batch images width"]
"""The encoder's pooled output, which the head reads."""
Logits = Float[Array, "batch classes"]


class Model(Protocol):
    """A classifier in three stages, so that methods can apply noise and mixup between them.

    Passing a random key turns dropout on. A model may also list, in `frozen_head_inputs`, the
    fields of its embeddings that VAT should not perturb.
    """

    def embed(self, inputs: Inputs, key: PRNGKeyArray | None = None) -> Embeddings: ...

    def encode(self, embeddings: Embeddings, key: PRNGKeyArray | None = None) -> Features: ...

    def classify(self, features: Features) -> Logits: ...


def split_dropout_key(key: PRNGKeyArray | None) -> tuple[PRNGKeyArray | None, ...]:
    """Two independent keys, or two Nones if dropout is off."""
    return (None, None) if key is None else tuple(jax.random.split(key))


def features_of(model: Model, inputs: Inputs, key: PRNGKeyArray | None = None) -> Features:
    embed_key, encode_key = split_dropout_key(key)
    return model.encode(model.embed(inputs, embed_key), encode_key)


def logits_of(model: Model, inputs: Inputs, key: PRNGKeyArray | None = None) -> Logits:
    """Runs a model's three stages. With a key, dropout is on."""
    return model.classify(features_of(model, inputs, key))
