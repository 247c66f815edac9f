"""The layers of a transformer. Their products are in the dtype of their input."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mixmatch_jax.models.blueprint import weight
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.int8 import Int8Kernel
from mixmatch_jax.models.normalization import layer_norm
from mixmatch_jax.models.products import affine, product
from mixmatch_jax.ops import Dropout
from mixmatch_jax.runtime.precision import on_gpu

MASKED_SCORE = -10_000.0
BERT_EPSILON = 1e-12

States = Float[Array, "*batch length width"]
MaskBias = Float[Array, "*batch length"]
"""Added to the attention scores of each key position. See `mask_bias`."""
PairBias = Float[Array, "*batch queries keys"]
"""Added to the attention score of each pair of a query and a key."""
Heads = Float[Array, "*batch heads length depth"]


class Memory(NamedTuple):
    """The projected keys and values of the positions that attention reads."""

    keys: Heads
    values: Heads


def mask_bias(mask: Float[Array, "*batch length"]) -> MaskBias:
    """The bias that applies a mask to attention scores.

    It is the mask's logarithm, so that a mask of ½, as mixup gives, halves a position's weight.
    """
    return jnp.maximum(jnp.log(mask), MASKED_SCORE)


def blank_states(shape: tuple[int, ...], dtype: DTypeLike) -> States:
    """Constant states that stand in for absent regions.

    They alternate between 1 and −1, since LayerNorm's gradient explodes at a vector of zeros.
    """
    return jnp.resize(jnp.array([1, -1], dtype), shape)


# Recomputing GELU in the backward pass is cheaper than storing its intermediates.
@jax.checkpoint
def gelu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    wide = inputs.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(inputs.dtype)


def tanh_gelu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """GELU's tanh approximation, computed in float32.

    In bfloat16 each operation's result would be rounded, which on a CPU takes longer than the
    operation itself.
    """
    return jax.nn.gelu(inputs.astype(jnp.float32), approximate=True).astype(inputs.dtype)


def _initial_std(width: int) -> float:
    """BERT's 0.02 at its width of 768, and more in narrower models, to keep activations' scale."""
    return 0.02 * math.sqrt(768 / width)


class Dense(nnx.Module):
    """A linear layer. `width` is the model's width, which sets the scale of the initial weights."""

    def __init__(self, inputs: int, outputs: int, *, width: int, at_zero: bool = False) -> None:
        self.kernel = weight(inputs, outputs, std=0.0 if at_zero else _initial_std(width))
        self.bias = weight(outputs)

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return affine(inputs, *self.weights())

    def weights(self) -> tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]:
        return self.kernel[...], self.bias[...]

    @property
    def is_int8(self) -> bool:
        return isinstance(self.kernel[...], Int8Kernel)


class Embedding(nnx.Module):
    """A lookup table. With `padded`, row 0 gets no gradient, like PyTorch's `padding_idx=0`."""

    def __init__(self, size: int, width: int, *, padded: bool = True) -> None:
        self.padded = padded
        self.table = weight(size, width, std=_initial_std(width))

    def __call__(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        rows = self.table[...][ids]
        if not self.padded:
            return rows
        return jnp.where(ids[..., None] == 0, jax.lax.stop_gradient(rows), rows)

    def scores(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch size"]:
        """The logits of an output layer whose weights are tied to this table."""
        rows = states.reshape(-1, states.shape[-1])
        return product(rows, self.table[...], transposed=True).reshape(*states.shape[:-1], -1)


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = BERT_EPSILON) -> None:
        self.epsilon = epsilon
        self.scale = weight(width, mean=1.0)
        self.bias = weight(width)

    def __call__(self, inputs: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return layer_norm(inputs, self.scale[...], self.bias[...], self.epsilon)


def split_heads(states: States, num_heads: int) -> Heads:
    """Splits the last axis into attention heads, and puts the heads before the positions."""
    return states.reshape(*states.shape[:-1], num_heads, -1).swapaxes(-2, -3)


def weighted_values(
    scores: Float[Array, "*batch heads queries keys"],
    bias: PairBias,
    values: Heads,
    dropout: Dropout,
) -> States:
    """Averages the values under the softmax of the scores, and concatenates the heads."""
    weights = dropout(jax.nn.softmax(scores + bias[..., None, :, :])).astype(values.dtype)
    return jax.lax.collapse(product(weights, values, dtype=values.dtype).swapaxes(-2, -3), -2)


class Attention(nnx.Module):
    """Multi-head attention from `states` to `context`, with its residual and normalisation.

    Leading axes broadcast, so a sentence is projected once for all its images.
    """

    def __init__(self, sizes: LayerSizes, epsilon: float = BERT_EPSILON) -> None:
        width = sizes.width
        self.num_heads = sizes.num_heads
        self.query = Dense(width, width, width=width)
        self.key = Dense(width, width, width=width)
        self.value = Dense(width, width, width=width)
        self.output = Dense(width, width, width=width)
        self.norm = LayerNorm(width, epsilon)

    def __call__(self, states: States, context: States, bias: MaskBias, dropout: Dropout) -> States:
        if context is states:
            keys, values, queries = self._heads(states, self.key, self.value, self.query)
        else:
            (keys, values), (queries,) = self.memory(context), self._heads(states, self.query)
        attended = self._attended(queries, Memory(keys, values), bias[..., None, :], dropout)
        return self.norm(states + attended)

    def memory(self, context: States, for_values: States | None = None) -> Memory:
        """Projects `context` to keys and values. DETR takes its values from `for_values`."""
        if for_values is None:
            return Memory(*self._heads(context, self.key, self.value))
        return Memory(*self._heads(context, self.key), *self._heads(for_values, self.value))

    def attend(self, states: States, memory: Memory, bias: PairBias, dropout: Dropout) -> States:
        """The attention's output, without the residual sum and the normalisation."""
        (queries,) = self._heads(states, self.query)
        return self._attended(queries, memory, bias, dropout)

    def _heads(self, states: States, *layers: Dense) -> list[Heads]:
        """Each layer's projection of the states. On a GPU, one wide product is the faster."""
        # A subclass of `Dense` may compute something else from its weights.
        plain = all(type(each) is Dense and not each.is_int8 for each in layers)
        if not (on_gpu() and plain):
            return [split_heads(layer(states), self.num_heads) for layer in layers]
        kernel = jnp.hstack([layer.kernel[...] for layer in layers])
        bias = jnp.hstack([layer.bias[...] for layer in layers])
        heads = split_heads(affine(states, kernel, bias), len(layers) * self.num_heads)
        return jnp.split(heads, len(layers), axis=-3)

    def _attended(self, queries: Heads, memory: Memory, bias: PairBias, dropout: Dropout) -> States:
        scores = product(queries, memory.keys, transposed=True) / math.sqrt(queries.shape[-1])
        return dropout(self.output(weighted_values(scores, bias, memory.values, dropout)))


class FeedForward(nnx.Module):
    """The MLP of a transformer layer, with its residual sum and normalisation."""

    def __init__(self, sizes: LayerSizes, epsilon: float = BERT_EPSILON) -> None:
        self.expand = Dense(sizes.width, sizes.mlp_width, width=sizes.width)
        self.output = Dense(sizes.mlp_width, sizes.width, width=sizes.width)
        self.norm = LayerNorm(sizes.width, epsilon)

    def __call__(self, states: States, dropout: Dropout) -> States:
        return self.norm(states + dropout(self.output(gelu(self.expand(states)))))


class TransformerLayer(nnx.Module):
    """BERT's layer, which normalises after each residual sum."""

    def __init__(self, sizes: LayerSizes, epsilon: float = BERT_EPSILON) -> None:
        self.attention = Attention(sizes, epsilon)
        self.feed_forward = FeedForward(sizes, epsilon)

    def __call__(
        self, states: States, bias: MaskBias, dropout: Dropout, *, first_only: bool = False
    ) -> States:
        """With `first_only`, computes only the first position, which attends to all of them."""
        queries = states[..., :1, :] if first_only else states
        return self.feed_forward(self.attention(queries, states, bias, dropout), dropout)


class PreNormLayer(nnx.Module):
    """GPT-2's and ViT's layer, which normalises each branch's input.

    The residual sum stays in float32, as a few of its values grow into the thousands.
    """

    def __init__(
        self, sizes: LayerSizes, epsilon: float, activation: Callable[[Array], Array], dtype: str
    ) -> None:
        self.attention = Attention(sizes, epsilon)
        self.feed_forward = FeedForward(sizes, epsilon)
        self.activation, self.dtype = activation, dtype

    def __call__(
        self,
        states: States,
        bias: PairBias,
        dropout: Dropout,
        cache: Memory | None = None,
        position: Int[Array, ""] | int = 0,
    ) -> tuple[States, Memory]:
        """The new states, and the keys and values that they attended to.

        Given a `cache`, the new keys and values are written into it at `position`, and the states
        attend to the whole cache.
        """
        normalized = self.attention.norm(states).astype(self.dtype)
        memory = self.attention.memory(normalized)
        if cache is not None:
            write = functools.partial(
                jax.lax.dynamic_update_slice_in_dim, start_index=position, axis=-2
            )
            memory = jax.tree.map(write, cache, memory)
        states += self.attention.attend(normalized, memory, bias, dropout)
        expanded = self.feed_forward.expand(self.feed_forward.norm(states).astype(self.dtype))
        return states + dropout(self.feed_forward.output(self.activation(expanded))), memory


@functools.partial(jax.jit, static_argnames=("first_only", "rematerialize"))
def run_layer(layer: Any, *arguments: Any, rematerialize: bool = False, **options: bool) -> Any:
    """Applies one layer. The inner `jit` lets JAX trace it once for a stack of equal layers."""
    run = functools.partial(layer, **options)
    return (jax.checkpoint(run) if rematerialize else run)(*arguments)
