"""The linear heads that need no unlabelled row: class names, frequencies and ridge regressions."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  JAX solves with SciPy's BLAS, which must be loaded to be limited.
import threadpoolctl
from jaxtyping import Array, Bool, Float, Int
from scipy import special

from mixmatch_jax import ops
from mixmatch_jax.heads.blocks import FeatureSpace, Indices, chunks, unit
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.models.config import ANSWERS
from mixmatch_jax.task import SINGLE, Task


class Prior(NamedTuple):
    """The normal prior on a head's weight in the blend, and the weight's lower bound."""

    mean: float
    deviation: float
    least: float = 0.0


NAMES, LABELS = "class names alone", "labelled-only head"
NAMES_PRIOR = Prior(12.0, 10.0)
ANSWER_PRIOR, MEAN_PRIOR = Prior(0.55, 0.3), Prior(0.05, 0.15)
FREQUENCY_PRIOR = Prior(0.5, 0.5)
ODDS_PRIOR, OFFSET_PRIOR = Prior(1.0, 0.3), Prior(0.0, 2.0, least=-np.inf)
_NAMES_RIDGE = 0.3
_UNIT_PRIOR = Prior(1.0, 1.0)


@dataclasses.dataclass(frozen=True)
class Head:
    """A linear map from a `FeatureSpace` to logits, once for each fit of `Folds`.

    Attributes:
        family: heads of one family are shown to the user as one candidate.
    """

    family: str
    kernel: Float[np.ndarray, "fits width classes"]
    bias: Float[np.ndarray, "fits classes"]
    prior: Prior = _UNIT_PRIOR

    def logits(
        self, vectors: Float[np.ndarray, "rows width"], fits: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "rows classes"]:
        """Each row's logits under the fit that `fits` gives for that row."""
        result = self.bias[fits]
        for fit in np.unique(fits):
            result[fits == fit] += vectors[fits == fit] @ self.kernel[fit]
        return result

    def held_out(
        self, space: FeatureSpace, folds: Folds, rows: Indices
    ) -> Float[np.ndarray, "rows classes"]:
        """Each row's logits under the fit that did not see it."""
        parts = [self.logits(space[chunk], folds.of_row[chunk]) for chunk in chunks(rows)]
        return np.concatenate([self.bias[:0], *parts])


def name_heads(space: FeatureSpace, folds: Folds) -> list[Head]:
    """Zero-shot heads: for each tower's block, the cosine between a row and each class's name.

    Where a cross-modal model scores every name as an answer, these are expected to add nothing.
    """
    heads, asked = [], _are_answers(space)
    for block, columns, block_weight in zip(
        space.blocks, space.columns.values(), space.block_weights, strict=True
    ):
        if block.names is not None and block.kind != ANSWERS:
            names = unit(block.names)
            kernel = np.zeros((space.width, folds.num_classes), np.float32)
            names = unit(names - names.mean(0)).T
            kernel[columns] = names if folds.is_single else _decorrelated(names)
            prior = NAMES_PRIOR._replace(mean=0 if asked else block_weight * NAMES_PRIOR.mean)
            heads.append(_zero_shot(folds, kernel, np.zeros_like(kernel[0]), prior))
    return heads


def _are_answers(space: FeatureSpace) -> bool:
    """Whether a cross-modal model scores every class as an answer."""
    names = [each.names for each in space.blocks if each.kind == ANSWERS]
    return any(each is not None and each.shape[1] >= len(each) for each in names)


def answer_heads(space: FeatureSpace, folds: Folds) -> list[Head]:
    """Zero-shot heads from each cross-modal model's log-probabilities of the classes as answers.

    Their mean over the table has a head of its own, with less weight: it partly shows how common a
    class is, and mostly only how much the model likes the word. Models partly agree in their
    errors, so their prior weights are divided by the square root of their number.
    """
    scored = [
        (block.names.T, columns)
        for block, columns in zip(space.blocks, space.columns.values(), strict=True)
        if block.kind == ANSWERS and block.names is not None
    ]
    heads = []
    for names, columns in scored:
        kernel = np.zeros((space.width, folds.num_classes), np.float32)
        kernel[columns], mean = names, space.center[columns] @ names
        of_row, of_mean = (
            p._replace(mean=p.mean / len(scored) ** 0.5) for p in (ANSWER_PRIOR, MEAN_PRIOR)
        )
        heads.append(_zero_shot(folds, kernel, np.zeros_like(mean), of_row))
        heads.append(_zero_shot(folds, np.zeros_like(kernel), mean - mean.mean(), of_mean))
    return heads


def _zero_shot(folds: Folds, kernel: np.ndarray, bias: np.ndarray, prior: Prior) -> Head:
    """A head that is the same in every fit."""
    kernel, bias = (np.broadcast_to(each, (folds.fits, *each.shape)) for each in (kernel, bias))
    return Head(NAMES, kernel, bias, prior)


def _decorrelated(names: Float[np.ndarray, "width classes"]) -> Float[np.ndarray, "width classes"]:
    """Decorrelates similar names by a ridge regression with each name as its class's one example.

    Under a softmax, classes with similar names compete for a row. Sigmoids would give it both.
    """
    width, classes = names.shape
    ridge = max(_NAMES_RIDGE, classes / width)  # Many names overlap by chance, which is no signal.
    kernel = np.linalg.solve(names @ names.T + ridge * np.eye(width), names)
    return kernel / np.maximum((kernel * names).sum(0), 1e-6)


def frequency_heads(space: FeatureSpace, folds: Folds) -> list[Head]:
    """Heads with only a bias, which favours frequent classes. Sigmoids need an offset too."""
    kernel = np.broadcast_to(np.float32(0), (folds.fits, space.width, folds.num_classes))
    counts = folds.counts()
    if folds.is_single:
        return [Head(LABELS, kernel, np.log1p(counts), FREQUENCY_PRIOR)]
    rows = folds.seen(folds.labeled).sum(1, keepdims=True, dtype=np.float32)
    odds = (1 + counts) / (max(1, folds.num_classes - 1) + rows - counts)
    return [
        Head(LABELS, kernel, np.log(odds), ODDS_PRIOR),
        Head(LABELS, kernel, np.ones_like(counts), OFFSET_PRIOR),
    ]


@contextlib.contextmanager
def small_solves() -> Iterator[None]:
    """Computes in full float32 even on accelerators, and limits BLAS, but not XLA, to one thread.

    BLAS threads spin while they wait for each other, which on a busy machine costs far more than
    these small matrices do.
    """
    with jax.default_matmul_precision("highest"), _blas().limit(limits=1):
        yield


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def to_probabilities(
    task: Task, logits: Float[np.ndarray, "rows classes"]
) -> Float[np.ndarray, "rows classes"]:
    """`task.probabilities` in NumPy, which spares a compilation for each new number of rows."""
    return special.softmax(logits, -1) if task.kind == SINGLE else special.expit(logits)


# For the head on all blocks, and for those on one each. Beside answers they have less left to do.
RIDGE_PRIORS = Prior(3.0, 5.0), Prior(2.0, 3.0)
RIDGE_PRIORS_BESIDE_ANSWERS = Prior(2.0, 1.0), Prior(2.0, 0.5)
# A feature column's own head has to earn its weight. One more head reads them beside the others.
COLUMN_PRIOR, WITH_COLUMNS_PRIOR, _COLUMN_VARIANCE = Prior(0.0, 1.0), Prior(1.0, 3.0), 0.1
_MAX_ROWS_FOR_DUAL = 1024

# Maps rows and their vectors to what each head should predict for them.
Targets = Callable[[Indices, np.ndarray], Float[np.ndarray, "heads rows classes"]]


def ridge_heads(space: FeatureSpace, folds: Folds, start: Head) -> list[Head]:
    """One head on all blocks that fits the residuals of `start`, and one on each block alone."""
    counts, each_block = folds.counts(), np.eye(len(space.blocks))
    of_all, of_one = RIDGE_PRIORS_BESIDE_ANSWERS if _are_answers(space) else RIDGE_PRIORS
    weights = np.array(space.block_weights)
    # Each head's variance for each block, its prior, and whether it fits the residuals.
    plans = [(weights, of_all, True)]
    for alone, weight in zip(each_block, weights, strict=True):
        prior = of_one._replace(mean=weight * of_one.mean) if weight else COLUMN_PRIOR
        plans.append((alone, prior, False))
    if not weights.all():
        plans.append((np.where(weights, weights, _COLUMN_VARIANCE), WITH_COLUMNS_PRIOR, True))

    def targets(rows: Indices, vectors: np.ndarray) -> np.ndarray:
        truth = folds.truth(rows)
        guess = to_probabilities(folds.task, vectors @ start.kernel[-1] + start.bias[-1])
        return np.stack([truth - guess * residual for *_, residual in plans], dtype=np.float32)

    variances = np.stack([space.per_column(each) for each, *_ in plans])
    # A regression's output grows with its class's number of labels, which drowns rare classes.
    typical = counts[-1][counts[-1] > 0].mean() if counts[-1].any() else np.float32(1)
    scale = np.sqrt(typical / np.maximum(1, counts))
    kernels = regress(space, folds, targets, variances)
    return [
        Head(LABELS, kernel * scale[:, None], np.zeros_like(counts), prior)
        for kernel, (_, prior, _) in zip(kernels, plans, strict=True)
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
