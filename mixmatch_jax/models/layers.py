"""The layers of a BERT-style transformer. Each computes in the dtype of its input."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.ops import Dropout

MASKED_SCORE = -10_000.0
LAYER_NORM_EPSILON = 1e-12

States = Float[Array, "*batch length width"]
MaskBias = Float[Array, "*batch length"]


def mask_bias(mask: Float[Array, "*batch length"]) -> MaskBias:
    """What a mask adds to attention scores. A mask of ½ halves a position's attention."""
    return jnp.maximum(jnp.log(mask), MASKED_SCORE)


# Recomputing these two in the backward pass is cheaper than keeping their intermediate values.
@jax.checkpoint
def gelu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    wide = inputs.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(inputs.dtype)


@jax.checkpoint
def _normalized(
    inputs: Float[Array, "*batch width"],
    scale: Float[Array, " width"],
    bias: Float[Array, " width"],
) -> Float[Array, "*batch width"]:
    wide = inputs.astype(jnp.float32)
    centered = wide - wide.mean(-1, keepdims=True)
    variance = jnp.square(centered).mean(-1, keepdims=True)
    normalized = centered * jax.lax.rsqrt(variance + LAYER_NORM_EPSILON)
    return (normalized * scale + bias).astype(inputs.dtype)


def _product(subscripts: str, left: Array, right: Array) -> Array:
    """Sums in float32. Accelerators round float32 factors unless asked for full precision.

    Naming bfloat16's algorithm keeps the backward products in it too, whose incoming gradient
    is float32.
    """
    precision = "highest" if left.dtype == jnp.float32 else "BF16_BF16_F32"
    right = right.astype(left.dtype)
    return jnp.einsum(
        subscripts, left, right, precision=precision, preferred_element_type=jnp.float32
    )


def _starting_std(width: int) -> float:
    """BERT's 0.02 at its width of 768, and larger for narrow models so that signals keep scale."""
    return 0.02 * math.sqrt(768 / width)


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, *, width: int) -> None:
        self.kernel = weight(inputs, outputs, std=_starting_std(width))
        self.bias = weight(outputs)

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs = _product("ri,io->ro", rows, self.kernel[...]) + self.bias[...]
        return outputs.reshape(*inputs.shape[:-1], -1).astype(inputs.dtype)


class Embedding(nnx.Module):
    """A table whose row 0 gets no gradient, as with PyTorch's `padding_idx=0`."""

    def __init__(self, size: int, width: int) -> None:
        self.table = weight(size, width, std=_starting_std(width))

    def __call__(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        rows = self.table[...][ids]
        return jnp.where(ids[..., None] == 0, jax.lax.stop_gradient(rows), rows)


class LayerNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale = weight(width, mean=1.0)
        self.bias = weight(width)

    def __call__(self, inputs: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return _normalized(inputs, self.scale[...], self.bias[...])


class Attention(nnx.Module):
    """Multi-head attention from `states` to `context`, with its residual and normalisation.

    Leading axes broadcast, so a sentence is projected once for all its images.
    """

    def __init__(self, sizes: Architecture) -> None:
        width = sizes.width
        self.num_heads = sizes.num_heads
        self.query = Dense(width, width, width=width)
        self.key = Dense(width, width, width=width)
        self.value = Dense(width, width, width=width)
        self.output = Dense(width, width, width=width)
        self.norm = LayerNorm(width)

    def __call__(self, states: States, context: States, bias: MaskBias, dropout: Dropout) -> States:
        queries = self._by_head(self.query(states))
        keys = self._by_head(self.key(context))
        values = self._by_head(self.value(context))
        scores = _product("...qhd,...khd->...hqk", queries, keys) / math.sqrt(keys.shape[-1])
        weights = dropout(jax.nn.softmax(scores + bias[..., None, None, :])).astype(states.dtype)
        attended = _product("...hqk,...khd->...qhd", weights, values).astype(states.dtype)
        return self.norm(states + dropout(self.output(jax.lax.collapse(attended, -2))))

    def _by_head(self, states: States) -> Float[Array, "*batch length heads depth"]:
        return states.reshape(*states.shape[:-1], self.num_heads, -1)


class FeedForward(nnx.Module):
    def __init__(self, sizes: Architecture) -> None:
        self.expand = Dense(sizes.width, sizes.mlp_width, width=sizes.width)
        self.output = Dense(sizes.mlp_width, sizes.width, width=sizes.width)
        self.norm = LayerNorm(sizes.width)

    def __call__(self, states: States, dropout: Dropout) -> States:
        return self.norm(states + dropout(self.output(gelu(self.expand(states)))))


class TransformerLayer(nnx.Module):
    def __init__(self, sizes: Architecture) -> None:
        self.attention = Attention(sizes)
        self.feed_forward = FeedForward(sizes)

    def __call__(
        self, states: States, bias: MaskBias, dropout: Dropout, *, first_only: bool = False
    ) -> States:
        queries = states[..., :1, :] if first_only else states
        return self.feed_forward(self.attention(queries, states, bias, dropout), dropout)


@functools.partial(jax.jit, static_argnames=("first_only", "rematerialize"))
def run_layer(
    layer: Any, *arguments: Any, first_only: bool = False, rematerialize: bool = False
) -> Any:
    """Under its own `jit`, a kind of layer is traced once for its whole stack."""
    run = functools.partial(layer, first_only=first_only)
    return (jax.checkpoint(run) if rematerialize else run)(*arguments)
