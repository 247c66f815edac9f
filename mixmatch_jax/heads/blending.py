"""Adds heads up, with the weights that best predict the held-out labels (stacking).

The weights minimise the cross-entropy, so the sum is calibrated. A head that does not help gets
no weight, and with few labels each weight stays near its prior.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from mixmatch_jax.heads.blocks import FeatureSpace, Indices, spread
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import NAMES, Head, Prior, to_probabilities

# Only a dozen weights are fitted, so a sample of the held-out rows is enough.
_MAX_ROWS, _MAX_LOGITS = 4096, 2**20
# The standard deviation of one class's weights around the mean over classes, as a fraction of the
# prior's. With more, each of thousands of rare classes would overfit its weights to its one label.
CLASS_SPREAD = 0.2
_MAX_STEPS = 30

HeadLogits = Float[np.ndarray, "heads rows classes"]


@dataclasses.dataclass(frozen=True)
class Blend:
    """A weighted sum of heads.

    Each fit of the cross-validation has weights of its own, chosen without its held-out fold. Those
    of the last fit use all the labels. Under a softmax, all classes share one set of weights.
    """

    heads: Sequence[Head]
    weights: Float[np.ndarray, "fits heads #classes"]
    space: FeatureSpace

    @functools.cached_property
    def total(self) -> Head:
        """The sum as a single head."""
        kernel = np.zeros(self.heads[0].kernel.shape, np.float32)
        bias = np.zeros(self.heads[0].bias.shape, np.float32)
        for fit, weights in enumerate(self.weights):
            for head, weight in zip(self.heads, weights, strict=True):
                kernel[fit] += weight * head.kernel[fit]
                bias[fit] += weight * head.bias[fit]
        return Head("blend", kernel, bias)

    def held_out(self, folds: Folds, rows: Indices) -> Float[np.ndarray, "rows classes"]:
        """Each row's probabilities under the fit that did not see it."""
        return to_probabilities(folds.task, self.total.held_out(self.space, folds, rows))

    def cross_entropy(self, folds: Folds) -> Float[np.ndarray, " rows"]:
        """The loss on each of the held-out rows that set the weights."""
        rows = _weighing_rows(folds)
        logits, truth = self.total.held_out(self.space, folds, rows), folds.truth(rows)
        if folds.is_single:
            return -(truth * special.log_softmax(logits, -1)).sum(-1)
        return (np.logaddexp(0, logits) - truth * logits).sum(-1)


def _weighing_rows(folds: Folds) -> Indices:
    return spread(folds.held_out, min(_MAX_ROWS, _MAX_LOGITS // folds.num_classes))


def blend(heads: Sequence[Head], space: FeatureSpace, folds: Folds) -> Blend:
    rows = _weighing_rows(folds)
    vectors, fold = space[rows], folds.of_row[rows]
    logits = np.stack([head.logits(vectors, fold) for head in heads])
    if folds.is_single:
        return Blend(heads, _shared_weights(heads, logits, folds, rows)[..., None], space)
    truth, priors = folds.truth(rows), [head.prior for head in heads]
    counted = [fold != fit for fit in range(folds.fits - 1)] + [fold >= 0]
    weights = [best_class_weights(logits[:, each], truth[each], priors) for each in counted]
    return Blend(heads, np.array(weights, np.float32), space)


def _shared_weights(
    heads: Sequence[Head], logits: HeadLogits, folds: Folds, rows: Indices
) -> Float[np.ndarray, "fits heads"]:
    fold, labels = folds.of_row[rows], folds.rarest[rows]
    priors, relevance = [head.prior for head in heads], folds.relevance(rows)
    # A row that holds its class's only label is down-weighted (see `Folds.relevance`), but it is
    # still a fair test of the class names. So a copy with only their logits gets the rest.
    lone, of_names = relevance < 1, np.array([head.family == NAMES for head in heads])
    logits = np.concatenate([logits, logits[:, lone] * of_names[:, None, None]], 1)
    fold, labels = np.append(fold, fold[lone]), np.append(labels, labels[lone])
    relevance = np.append(relevance, 1 - relevance[lone])
    counted = [relevance * (fold != fit) for fit in range(folds.fits - 1)] + [relevance]
    return np.array([best_weights(logits, labels, each, priors) for each in counted], np.float32)


def best_weights(
    logits: HeadLogits,
    labels: Int[np.ndarray, " rows"],
    row_weights: Float[np.ndarray, " rows"],
    priors: Sequence[Prior],
) -> Float[np.ndarray, " heads"]:
    """The non-negative maximum a posteriori weights for a softmax, under normal priors."""
    mean, deviation, _ = np.array(priors).T
    heads, rows, classes = logits.shape
    centred = (logits - logits.mean(-1, keepdims=True)) * deviation[:, None, None]
    flat = centred.reshape(heads, rows * classes)
    of_truth = centred[:, np.arange(rows), labels] @ row_weights

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        total = (scaled @ flat).reshape(rows, classes)
        top = total.max(-1, keepdims=True)
        odds = np.exp(total - top)
        sums = odds.sum(-1, keepdims=True)
        distance = scaled - mean / deviation
        value = row_weights @ (top + np.log(sums))[:, 0] - scaled @ of_truth
        gradient = flat @ (odds * (row_weights[:, None] / sums)).ravel() - of_truth
        return value + distance @ distance / 2, gradient + distance

    found = optimize.minimize(
        loss, mean / deviation, jac=True, method="L-BFGS-B", bounds=[(0, None)] * heads, tol=1e-7
    )
    return found.x * deviation


def best_class_weights(
    logits: HeadLogits, truth: Float[np.ndarray, "rows classes"], priors: Sequence[Prior]
) -> Float[np.ndarray, "heads classes"]:
    """The maximum a posteriori weights for sigmoids, with one set for each class.

    One class may be best recognised by its name, and another from its labels. The prior is
    hierarchical: each class's weights are normal around a common mean, which has the `priors`. So
    a class with few labels gets weights like those of the others.
    """
    mean, deviation, least = np.array(priors).T[..., None]
    classes, scatter = logits.shape[-1], CLASS_SPREAD * deviation

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total = np.einsum("hc,hrc->rc", weights.astype(np.float32), logits)
        softplus = np.maximum(total, 0) + np.log1p(np.exp(-np.abs(total)))
        gradient = np.einsum("rc,hrc->hc", np.exp(total - softplus) - truth, logits)
        # The common mean is solved for in closed form, given these weights.
        offsets = weights - mean
        pull = (offsets - offsets.sum(1, keepdims=True) / (classes + CLASS_SPREAD**2)) / scatter**2
        value = (softplus - truth * total).sum(dtype=float) + np.vdot(offsets, pull) / 2
        return value, gradient + pull

    def shared_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(weights.repeat(classes, 1))
        return value, gradient.sum(1, keepdims=True)

    # Start from the best shared weights, as L-BFGS is slow to move thousands of them together.
    curvature = np.einsum("hrc,hrc->hc", logits, logits) * truth.sum(0) / (2 + 2 * len(truth))
    shared = _minimum(shared_loss, mean, least, curvature.sum(1, keepdims=True) + deviation**-2)
    return _minimum(loss, shared.repeat(classes, 1), least, curvature + scatter**-2)


def _minimum(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    least: np.ndarray,
    curvature: np.ndarray,
) -> np.ndarray:
    """Bounded L-BFGS, preconditioned by a rough `curvature`, which differs greatly by weight."""
    unit = curvature**-0.5

    def scaled_loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(unit * scaled.reshape(unit.shape))
        return value, (unit * gradient).ravel()

    found = optimize.minimize(
        scaled_loss,
        (start / unit).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds((least / unit).ravel()),
        options={"ftol": 1e-6, "maxiter": _MAX_STEPS},
    )
    return unit * found.x.reshape(unit.shape)
