"""Fits one latent vector per sentence, under which the frozen model decodes that sentence.

Several sentences are packed into one row of tokens and fitted together, each in its own slot.
"""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from mixmatch_jax.batch import AnyArray, Packed
from mixmatch_jax.data.batching.packing import Ids, packed_row
from mixmatch_jax.errors import require
from mixmatch_jax.latent.frozen import Matrix, freeze, transposed_matrices
from mixmatch_jax.latent.language import ROW_LENGTH, LanguageModel
from mixmatch_jax.latent.settings import InterpolationSettings
from mixmatch_jax.models.blueprint import Weights

FIRST_DECAY, SECOND_DECAY, EPSILON = 0.88, 0.95, 1e-8  # Adam's β1, β2 and ε
STEPS_TO_HALF_RATE = 50
_ROW_LENGTHS = (16, 32, 48, 64, 96, 128, 192, ROW_LENGTH)  # each compiles once, and is then cached
_LONGEST_FROZEN_ROW = 128  # on longer rows, the ordinary layers are faster than `freeze`'s

Projection = Float[AnyArray, "latent width"]


class LatentFit(NamedTuple):
    """A latent with its Adam state.

    `reached` is true once each token of its text has a logit above all others by the margin.
    """

    latent: Float[AnyArray, "*slots latent"]
    first_moment: Float[AnyArray, "*slots latent"]
    second_moment: Float[AnyArray, "*slots latent"]
    steps: Int[AnyArray, "*slots"]
    reached: Bool[AnyArray, "*slots"]

    @classmethod
    def start(cls, size: int) -> "LatentFit":
        zeros = np.zeros(size, np.float32)
        return cls(zeros, zeros, zeros, np.zeros((), np.int32), np.zeros((), bool))


Descent = Callable[[Packed, LatentFit], LatentFit]
"""Optimises the latents of one row until any reaches the margin or uses up its steps."""


def projection(latent_size: int | None, width: int) -> Float[np.ndarray, "latent width"]:
    """The matrix from a latent to the model's width, or the identity if `latent_size` is None.

    It is fixed and random, as in Subramani, Bowman and Cho (2019).
    """
    if latent_size is None:
        return np.eye(width, dtype=np.float32)
    # Saved latents depend on this matrix, and NumPy keeps only RandomState's stream unchanged.
    matrix = np.random.RandomState(0).standard_normal((latent_size, width))
    return (matrix / math.sqrt(latent_size)).astype(np.float32)


def fit_latents(
    texts: Sequence[Ids], descend: Descent, *, latent_size: int, max_steps: int
) -> Iterator[tuple[int, LatentFit]]:
    """Yields each text's index and fit as it finishes, and gives its slot to a waiting text."""
    lengths = [len(ids) - 1 for ids in texts]
    require(max(lengths, default=0) <= ROW_LENGTH, f"A text is longer than {ROW_LENGTH} tokens.")
    # The longest take the most steps, so they start first.
    waiting = collections.deque(sorted(range(len(texts)), key=lambda index: -lengths[index]))
    active: dict[int, LatentFit] = {}
    while waiting or active:
        used = sum(lengths[index] for index in active)
        for index in list(waiting):
            if used + lengths[index] <= ROW_LENGTH:
                waiting.remove(index)
                active[index], used = LatentFit.start(latent_size), used + lengths[index]
        length = next(each for each in _ROW_LENGTHS if each >= used)
        # A text takes at least two positions, so half the row's length is always enough slots.
        idle = [LatentFit.start(latent_size)] * (length // 2 - len(active))
        slots = jax.tree.map(lambda *values: np.stack(values), *active.values(), *idle)
        slots = descend(packed_row([texts[index] for index in active], length), slots)
        for slot, index in enumerate(list(active)):
            active[index] = fit = LatentFit(*(np.array(values[slot]) for values in slots))
            if fit.reached or fit.steps >= max_steps:
                yield index, active.pop(index)


def compiled_descent(model: LanguageModel, settings: InterpolationSettings) -> Descent:
    """A `Descent` that runs Adam on each text's summed cross-entropy, in one compiled loop."""

    def descend(
        weights: Weights,
        transposed: dict[str, Matrix],
        matrix: Projection,
        text: Packed,
        fits: LatentFit,
    ) -> LatentFit:
        gpt2 = model.blueprint.bind(weights)
        if transposed and len(text.ids) <= _LONGEST_FROZEN_ROW:
            freeze(gpt2, transposed)
        in_slot = text.sentences == jnp.arange(len(fits.steps))[:, None]
        origins = gpt2.bags_of_words(text) if model.config.steered else 0.0

        def loss(latents: Float[Array, "slots latent"]) -> tuple[Array, Bool[Array, " slots"]]:
            projected = jnp.matmul(latents, matrix, precision="highest")
            logits = gpt2(text, origins + projected[text.sentences])
            wanted = jnp.take_along_axis(logits, text.targets[:, None], axis=-1)
            # The target itself is always within the margin. The negation makes NaN count too.
            within_margin = ~(logits <= wanted - settings.margin)
            misses_margin = within_margin.sum(-1) > 1
            losses = optax.softmax_cross_entropy_with_integer_labels(
                logits / settings.temperature, text.targets
            )
            return jnp.sum(losses, where=in_slot.any(0)), ~(in_slot & misses_margin).any(-1)

        def step(carry: tuple[LatentFit, Array]) -> tuple[LatentFit, Bool[Array, ""]]:
            fits, _ = carry
            gradients, reached = jax.grad(loss, has_aux=True)(fits.latent)
            finished = reached | (fits.steps >= settings.max_steps)
            moved = _adam(fits, gradients, settings.learning_rate)
            kept = jax.tree.map(lambda old, new: jnp.where(finished, old.T, new.T).T, fits, moved)
            return kept._replace(reached=reached), (finished & in_slot.any(-1)).any()

        return jax.lax.while_loop(lambda carry: ~carry[1], step, (fits, jnp.array(False)))[0]

    compiled = model.sharding.jit(descend)
    matrix = model.sharding.put(projection(settings.latent_size, model.config.sizes.width))
    transposed = transposed_matrices(model.weights) if model.sharding.on_cpu else {}
    return lambda *row: jax.device_get(compiled(model.weights, transposed, matrix, *row))


def _adam(
    fits: LatentFit, gradients: Float[Array, "slots latent"], learning_rate: float
) -> LatentFit:
    """One step of Adam, written out because each slot has its own step count.

    Gradients are scaled to length 1 first. Their norm varies widely between steps, and one large
    gradient would otherwise dominate the moments and stall the many steps after it.
    """
    gradients /= jnp.linalg.norm(gradients, axis=-1, keepdims=True) + EPSILON
    steps = fits.steps + 1
    first = FIRST_DECAY * fits.first_moment + (1 - FIRST_DECAY) * gradients
    second = SECOND_DECAY * fits.second_moment + (1 - SECOND_DECAY) * jnp.square(gradients)
    mean = first / (1 - FIRST_DECAY ** steps[:, None])
    square = second / (1 - SECOND_DECAY ** steps[:, None])
    rate = learning_rate / (1 + steps[:, None] / STEPS_TO_HALF_RATE)
    latent = fits.latent - rate * mean / (jnp.sqrt(square) + EPSILON)
    return LatentFit(latent, first, second, steps, fits.reached)
