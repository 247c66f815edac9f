"""Pure array functions, usable with any model: guesses, losses, mixup, noise and batching."""

import dataclasses
import math
from types import ModuleType
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped, UInt32

Tree = TypeVar("Tree")


def harden(scores: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """The one-hot vector of the highest score."""
    return jax.nn.one_hot(scores.argmax(-1), scores.shape[-1])


def sharpen(
    probabilities: Float[Array, "*batch classes"], temperature: float
) -> Float[Array, "*batch classes"]:
    """Sharpen(p, T)ᵢ = pᵢ^(1/T) / Σⱼ pⱼ^(1/T), the paper's equation 3. T = 0 gives `harden`."""
    if temperature == 0:
        return harden(probabilities)
    # In log space, since the powers underflow to 0/0 at low temperatures.
    return jax.nn.softmax(jnp.log(probabilities) / temperature)


def align(
    probabilities: Float[Array, "*batch classes"], typical: Float[Array, " classes"]
) -> Float[Array, "*batch classes"]:
    """Distribution alignment: divides by the typical prediction and renormalises.

    This undoes a model's overall bias towards some classes.
    """
    ratios = probabilities / typical
    return ratios / ratios.sum(-1, keepdims=True)


def as_if_balanced(
    amounts: Float[Array, " classes"], prior: Float[Array, " classes"]
) -> Float[Array, " classes"]:
    """Corrects per-class amounts, such as counts of guesses, for the class prior.

    Each amount is scaled as if its class were as frequent as the class with the largest amount. It
    is capped at that amount, or a rare class whose prior is underestimated would dwarf the others.
    """
    return jnp.minimum(amounts * (prior[amounts.argmax()] / prior), amounts.max())


def group_means(
    values: Float[Array, "batch classes"], groups: Int[Array, " batch"]
) -> Float[Array, "batch classes"]:
    """For each example, the mean over the examples of its group."""
    same_group = groups[:, None] == groups[None, :]
    return jnp.where(same_group[..., None], values, 0).sum(1) / same_group.sum(1, keepdims=True)


def cross_entropy(
    logits: Float[Array, "*batch classes"], targets: Float[Array, "*batch classes"]
) -> Float[Array, "*batch"]:
    """H(targets, p) = −Σᵢ targetsᵢ · log pᵢ for each example, with p = softmax(logits)."""
    return -jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1)


def squared_error(
    logits: Float[Array, "*batch classes"], targets: Float[Array, "*batch classes"]
) -> Float[Array, "*batch"]:
    """‖targets − p‖² / classes for each example, with p = softmax(logits)."""
    return jnp.mean(jnp.square(targets - jax.nn.softmax(logits)), axis=-1)


def kl_divergence(
    logits: Float[Array, "*batch classes"], targets: Float[Array, "*batch classes"]
) -> Float[Array, "*batch"]:
    """KL(targets ‖ p) for each example, with p = softmax(logits)."""
    return cross_entropy(logits, targets) - jax.scipy.special.entr(targets).sum(-1)


def row_mean(losses: Float[Array, "batch *outputs"]) -> Float[Array, ""]:
    """The mean loss per example. The losses of an example's several outputs are summed first."""
    return losses.sum(tuple(range(1, losses.ndim))).mean()


def mixmatch_losses(
    labeled_logits: Float[Array, "labeled classes"],
    labeled_targets: Float[Array, "labeled classes"],
    unlabeled_logits: Float[Array, "unlabeled classes"],
    unlabeled_targets: Float[Array, "unlabeled classes"],
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """L_X and L_U of the paper's equations 10 and 11, for examples that are already mixed."""
    return (
        row_mean(cross_entropy(labeled_logits, labeled_targets)),
        row_mean(squared_error(unlabeled_logits, unlabeled_targets)),
    )


def ramp_up(progress: Float[Array, ""] | float, fraction: float) -> Float[Array, ""]:
    """min(progress / fraction, 1): rises linearly over the first `fraction` of a run."""
    return jnp.minimum(progress / fraction, 1.0) if fraction else jnp.ones(())


def contrastive_loss(scores: Float[Array, "sentences examples images"]) -> Float[Array, ""]:
    """The mean of −log P(own images | sentence) and −log P(own sentence | images).

    Sentence i belongs to example i. With one image each this is CLIP's loss (Radford et al. 2021).
    With several it is MIL-NCE (Miech et al. 2020): the probabilities of an example's images are
    summed, so any one of them may match the sentence.
    """
    bags = jax.nn.logsumexp(scores, axis=-1)
    return -jnp.diag(jax.nn.log_softmax(bags, 0) + jax.nn.log_softmax(bags, 1)).mean() / 2


class Mixing(NamedTuple):
    """One draw of mixup (Zhang et al. 2018), the paper's equations 4 to 7.

    Example i has weight `weights[i]`, and is mixed with `partners[i]`.
    """

    weights: Float[Array, " batch"]
    partners: Int[Array, " batch"]


def draw_mixing(key: PRNGKeyArray, size: int, *, alpha: float, keep_larger: bool) -> Mixing:
    """Draws one λ ~ Beta(α, α) per example, and partners from a shuffle of the batch.

    With `keep_larger`, λ becomes max(λ, 1 − λ), so each mixture is mostly its own example.
    """
    weight_key, partner_key = jax.random.split(key)
    weights = jax.random.beta(weight_key, alpha, alpha, (size,))
    if keep_larger:
        weights = jnp.maximum(weights, 1 - weights)
    return Mixing(weights, jax.random.permutation(partner_key, size))


def mixup(tree: Tree, mixing: Mixing) -> Tree:
    """λᵢ · xᵢ + (1 − λᵢ) · x_partner(i), along the first axis of every array in `tree`.

    Gradients flow through both partners.
    """

    def mix(array: Float[Array, "batch *rest"]) -> Float[Array, "batch *rest"]:
        weights = jnp.expand_dims(mixing.weights, range(1, array.ndim))
        return (weights * array + (1 - weights) * array[mixing.partners]).astype(array.dtype)

    return jax.tree.map(mix, tree)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Dropout:
    """Dropout for one forward pass: each call draws a new mask. Without seeds it does nothing.

    A mask is a hash of each element's position. That fuses into the surrounding arithmetic,
    where `jax.random.bernoulli` is a costly kernel of its own, and it gives the same mask
    however the array is sharded.
    """

    rate: float = dataclasses.field(metadata={"static": True})
    seeds: UInt32[Array, "2"] | None
    draws: int = dataclasses.field(default=0, metadata={"static": True})

    @classmethod
    def from_key(cls, rate: float, key: PRNGKeyArray | None) -> "Dropout":
        return cls(rate, None if key is None or rate == 0 else jax.random.bits(key, (2,), "uint32"))

    def fork(self) -> "Dropout":
        """A `Dropout` with independent masks, to pass to a function that is traced separately."""
        return Dropout(self.rate, None if self.seeds is None else self._next_seeds(self.seeds))

    def __call__(self, array: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.seeds is None:
            return array
        bits = _hashed_positions(array.shape, self._next_seeds(self.seeds))
        return jnp.where(bits >= np.uint32(self.rate * 2**32), array * (1 / (1 - self.rate)), 0)

    def _next_seeds(self, seeds: UInt32[Array, "2"]) -> UInt32[Array, "2"]:
        self.draws += 1
        rng = np.random.default_rng(self.draws)
        factors, salts = rng.integers(2**32, size=(2, 2), dtype="uint32")
        # XOR commutes, so without the product draw 2 of fork 1 would equal draw 1 of fork 2.
        return (seeds ^ salts) * (factors | 1)


def _hashed_positions(shape: tuple[int, ...], seeds: UInt32[Array, "2"]) -> UInt32[Array, "*shape"]:
    """Random bits for each position: MurmurHash3's finaliser, seeded before each product."""
    bits = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape) + seeds[0]
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13) ^ seeds[1]) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def multiplicative_noise(
    array: Float[Array, "batch *rest"], std: Float[Array, " batch"] | float, key: PRNGKeyArray
) -> Float[Array, "batch *rest"]:
    """x ⊙ e with e ~ N(1, std²), the paper's equation 13. `std` may differ by example."""
    spread = jnp.reshape(std, (-1,) + (1,) * (array.ndim - 1))
    return (array * (1 + spread * jax.random.normal(key, array.shape))).astype(array.dtype)


class BatchJoin(NamedTuple):
    """Joins two batches of these sizes for one encoder pass, and splits its results apart again.

    The rows are interleaved in as many equal blocks as possible. If the number of devices divides
    both sizes, each device then keeps its own rows, whereas plain concatenation would send input
    features between devices.
    """

    first_size: int
    second_size: int

    @classmethod
    def of(cls, first: Tree, second: Tree) -> "BatchJoin":
        return cls(*(len(jax.tree.leaves(batch)[0]) for batch in (first, second)))

    def join(self, first: Tree, second: Tree, arrays: ModuleType = jnp) -> Tree:
        """Joins two trees of one structure. With NumPy as `arrays`, the rows stay on the host."""

        def interleave(*parts: Shaped[Array, "_ *rest"]) -> Shaped[Array, "both *rest"]:
            return _flat(arrays.concatenate([self._in_blocks(part) for part in parts], axis=1))

        return jax.tree.map(interleave, first, second)

    def split(
        self, joined: Shaped[Array, "both *rest"]
    ) -> tuple[Shaped[Array, "first *rest"], Shaped[Array, "second *rest"]]:
        blocks = self._in_blocks(joined)
        boundary = self.first_size // len(blocks)
        return _flat(blocks[:, :boundary]), _flat(blocks[:, boundary:])

    def _in_blocks(self, array: Shaped[Array, "rows *rest"]) -> Shaped[Array, "blocks _ *rest"]:
        blocks = math.gcd(*self)
        # `reshape` cannot infer a size of -1 for an empty array, such as a text-only task's images.
        return array.reshape(blocks, len(array) // blocks, *array.shape[1:])


def _flat(blocks: Shaped[Array, "blocks _ *rest"]) -> Shaped[Array, "rows *rest"]:
    return blocks.reshape(math.prod(blocks.shape[:2]), *blocks.shape[2:])


def next_power_of_two(size: int, minimum: int = 1) -> int:
    """The smallest power of two that is at least `size`, or `minimum` if that is larger.

    Padding arrays to it lets a compiled function see few distinct shapes.
    """
    return max(minimum, 1 << (size - 1).bit_length())
