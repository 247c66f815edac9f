"""Adds heads up, with the weights that best predict the held-out labels (stacking).

The weights minimise the cross-entropy, so the sum is calibrated. A head that does not help gets
no weight, and with few labels each weight stays near its prior.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize

from mixmatch_jax.few_labels.blocks import Space
from mixmatch_jax.few_labels.folds import Folds
from mixmatch_jax.few_labels.heads import NAMES, Head, Prior

# A dozen weights need no more rows than this, nor more logits for each head.
_MOST_ROWS, _MOST_LOGITS = 4096, 2**20


@dataclasses.dataclass(frozen=True)
class Blend:
    """Each fit has weights of its own, chosen without its fold. The last fit's use all labels."""

    heads: Sequence[Head]
    weights: Float[np.ndarray, "fits heads"]
    space: Space

    @functools.cached_property
    def total(self) -> Head:
        kernel = np.zeros(self.heads[0].kernel.shape, np.float32)
        bias = np.zeros_like(self.heads[0].bias)
        for head, weight in zip(self.heads, self.weights.T, strict=True):
            kernel += weight[:, None, None] * head.kernel
            bias += weight[:, None] * head.bias
        return Head("blend", kernel, bias)


def blend(heads: Sequence[Head], space: Space, folds: Folds) -> Blend:
    rows = folds.held_out[: min(_MOST_ROWS, _MOST_LOGITS // folds.num_classes)]
    vectors, fold, labels = space[rows], folds.of_row[rows], folds.labels[rows]
    logits = np.stack([head.logits(vectors, fold) for head in heads])
    priors, relevance = [head.prior for head in heads], folds.relevance(rows)
    # What a row cannot say about the heads that learn, it still says about the names.
    lone, of_names = relevance < 1, np.array([head.family == NAMES for head in heads])
    logits = np.concatenate([logits, logits[:, lone] * of_names[:, None, None]], 1)
    fold, labels = np.append(fold, fold[lone]), np.append(labels, labels[lone])
    relevance = np.append(relevance, 1 - relevance[lone])
    counted = [relevance * (fold != fit) for fit in range(folds.fits - 1)] + [relevance]
    weights = [best_weights(logits, labels, each, priors) for each in counted]
    return Blend(heads, np.array(weights, np.float32), space)


def best_weights(
    logits: Float[np.ndarray, "heads rows classes"],
    labels: Int[np.ndarray, " rows"],
    row_weights: Float[np.ndarray, " rows"],
    priors: Sequence[Prior],
) -> Float[np.ndarray, " heads"]:
    """The most probable weights that are not negative, under normal priors."""
    mean, deviation = np.array(priors).T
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
