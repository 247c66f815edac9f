"""The heads that learn from labelled rows: ridge regressions, solved in closed form."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mixmatch_jax import ops
from mixmatch_jax.few_labels.blocks import FeatureSpace, Indices, chunks
from mixmatch_jax.few_labels.folds import Folds
from mixmatch_jax.few_labels.heads import LABELS, Head, Prior
from mixmatch_jax.few_labels.numerics import to_probabilities

CORRECTION_PRIOR = Prior(3.0, 5.0)
BLOCK_PRIOR = Prior(2.0, 3.0)
_MAX_ROWS_FOR_DUAL = 1024

# Maps rows and their vectors to what each head should predict for them.
Targets = Callable[[Indices, np.ndarray], Float[np.ndarray, "heads rows classes"]]


def ridge_heads(space: FeatureSpace, folds: Folds, start: Head) -> list[Head]:
    """One head on all blocks that fits the residuals of `start`, and one on each block alone."""
    counts, blocks = folds.counts(), len(space.blocks)

    def targets(rows: Indices, vectors: np.ndarray) -> np.ndarray:
        truth = folds.truth(rows)
        guess = to_probabilities(folds.task, vectors @ start.kernel[-1] + start.bias[-1])
        return np.stack([truth - guess] + [truth] * blocks, dtype=np.float32)

    variances = np.stack(
        [space.per_column(each) for each in [space.block_weights, *np.eye(blocks)]]
    )
    # A regression's output grows with its class's number of labels, which drowns rare classes.
    typical = counts[-1][counts[-1] > 0].mean() if counts[-1].any() else np.float32(1)
    scale = np.sqrt(typical / np.maximum(1, counts))
    priors = [
        BLOCK_PRIOR._replace(mean=block_weight * BLOCK_PRIOR.mean)
        for block_weight in space.block_weights
    ]
    kernels = regress(space, folds, targets, variances)
    return [
        Head(LABELS, kernel * scale[:, None], np.zeros_like(counts), prior)
        for kernel, prior in zip(kernels, [CORRECTION_PRIOR, *priors], strict=True)
    ]


def regress(
    space: FeatureSpace, folds: Folds, targets: Targets, variances: Float[np.ndarray, "heads width"]
) -> Float[np.ndarray, "heads fits width classes"]:
    """Ridge regressions for every head and fit, in the dual form if there are few rows.

    Each minimises the squared error plus each weight's square over its prior variance.

    Each fit centres the targets on its own training rows. The vectors were centred on all rows, so
    without this the held-out rows' targets would leak into the fit.
    """
    rows = folds.labeled
    if len(rows) <= _MAX_ROWS_FOR_DUAL:
        # Padding to a power of two lets most refits use the same compiled program.
        padded = np.resize(rows, ops.next_power_of_two(len(rows), minimum=256))
        seen = folds.seen(padded) & (np.arange(len(padded)) < len(rows))
        vectors = space[padded]
        return np.asarray(_dual(vectors, targets(padded, vectors), seen, variances))

    # With a column of ones appended, the same products also give each fold's sums.
    width = space.width + 1
    grams = np.zeros((folds.fits, width, width), np.float32)
    products = np.zeros((len(variances), folds.fits, width, folds.num_classes), np.float32)
    for fold in range(folds.fits):
        for chunk in chunks(rows[folds.of_row[rows] == fold]):
            vectors = np.pad(space[chunk], ((0, 0), (0, 1)), constant_values=1)
            grams[fold] += vectors.T @ vectors
            products[:, fold] += vectors.T @ targets(chunk, vectors[:, :-1])
    grams = grams.sum(0) - grams
    for product, variance in zip(products, variances, strict=True):  # in place, to save memory
        others = product.sum(0) - product
        others -= grams[..., -1:] / grams[:, -1:, -1:] * others[:, -1:]
        used = np.flatnonzero(variance)
        product[:] = 0
        product[:, used] = _primal(grams[:, used[:, None], used], others[:, used], variance[used])
    return products[:, :, :-1]


def _solve(gram: Float[Array, "n n"], right: Float[Array, "n classes"]) -> Array:
    return jax.scipy.linalg.solve(gram + jnp.eye(len(gram)), right, assume_a="pos")


@jax.jit
def _dual(
    vectors: Float[Array, "rows width"],
    targets: Float[Array, "heads rows classes"],
    seen: Bool[Array, "fits rows"],
    variances: Float[Array, "heads width"],
) -> Float[Array, "heads fits width classes"]:
    def head(inputs: tuple[Array, Array]) -> Array:
        wanted, variance = inputs
        scaled = (vectors * variance).T
        gram = vectors @ scaled

        def fit(mask: Array) -> Array:
            centred = wanted - (wanted * mask).sum(0) / jnp.maximum(1, mask.sum())
            return scaled @ _solve(gram * mask * mask.T, centred * mask)

        return jax.lax.map(fit, seen[..., None])

    return jax.lax.map(head, (targets, variances))


@jax.jit
def _primal(
    grams: Float[Array, "fits width width"],
    products: Float[Array, "fits width classes"],
    variances: Float[Array, " width"],
) -> Float[Array, "fits width classes"]:
    scale = jnp.sqrt(variances)[:, None]
    return jax.lax.map(
        lambda fit: scale * _solve(fit[0] * scale * scale.T, scale * fit[1]), (grams, products)
    )
