"""The heads that learn from unlabelled rows: anchored Gaussian mixtures.

Each class is one Gaussian, and all share a covariance. Left alone, EM would follow the data's
clusters whatever the question is. So the logits of a head that was fitted on the labels, the
anchor, are added in every E step, much as in TransCLIP (Zanella, Gérin and Ben Ayed 2024).
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.heads.blocks import FeatureSpace, Pool
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import Head, Prior

MIXTURE_PRIOR = Prior(0.2, 0.1)
ANCHOR_STRENGTH = 2.0
ROUNDS = 4
# Each class's mean is pulled towards the overall mean as if by this many rows.
MEAN_SHRINKAGE = 10.0

Linear = tuple[Float[Array, "components classes"], Float[Array, " classes"]]


class Labels(NamedTuple):
    """The rows' targets, and which rows have a label."""

    scores: Float[AnyArray, "rows classes"]
    known: Bool[AnyArray, " rows"]

    def filled(self, guesses: Float[Array, "rows classes"]) -> Float[Array, "rows classes"]:
        """The targets of the labelled rows, and the guesses for the others."""
        return jnp.where(self.known[:, None], self.scores, guesses)


def mixture_heads(space: FeatureSpace, folds: Folds, pool: Pool, anchor: Head) -> Iterator[Head]:
    """One mixture for each block, fitted to the rows of `pool`."""
    labels, seen = Labels(folds.truth(pool.rows), folds.known[pool.rows]), folds.seen(pool.rows)
    fit = anchored_mixture if folds.is_single else anchored_pairs
    points = [each.points for _, each in pool.components.values()]
    fitted = _each_fit(fit, points, pool.vectors, labels, seen, anchor.kernel, anchor.bias)
    for name, (slopes, bias) in zip(pool.components, fitted, strict=True):
        columns, (block_weight, (_, axes, mean)) = space.columns[name], pool.components[name]
        kernel = np.zeros(anchor.kernel.shape, np.float32)
        kernel[:, columns] = np.asarray(axes) @ np.asarray(slopes)
        yield Head(
            f"anchored mixture on {name}",
            kernel,
            np.asarray(bias) - np.asarray(mean) @ kernel[:, columns],
            MIXTURE_PRIOR._replace(mean=block_weight * MIXTURE_PRIOR.mean),
        )


@functools.partial(jax.jit, static_argnums=0)
def _each_fit(
    mixture: Callable[..., Linear],
    points: list[Float[Array, "rows components"]],
    vectors: Float[Array, "rows width"],
    labels: Labels,
    seen: Bool[Array, "fits rows"],
    kernel: Float[Array, "fits width classes"],
    bias: Float[Array, "fits classes"],
) -> list[tuple[Float[Array, "fits components classes"], Float[Array, "fits classes"]]]:
    def each_block(fit: tuple[Array, Array, Array]) -> list[Linear]:
        anchor = vectors @ fit[1] + fit[2]
        return [mixture(each, labels, fit[0], anchor) for each in points]

    return jax.lax.map(each_block, (seen, kernel, bias))


def anchored_mixture(
    points: Float[Array, "rows components"],
    labels: Labels,
    seen: Bool[Array, " rows"],
    anchor: Float[Array, "rows classes"],
) -> Linear:
    """Runs EM on centred points. The result gives the mixture's logits, without the anchor's."""
    components, classes = points.shape[1], anchor.shape[1]
    points, total = points * seen[:, None], jnp.maximum(1, seen.sum())
    scatter = _scatter(points, total)

    def one_round(_: int, head: tuple[Array, Array]) -> tuple[Array, Array]:
        logits = points @ head[0] + head[1] + ANCHOR_STRENGTH * anchor
        # The floor keeps out subnormal numbers, which are very slow on a CPU.
        guesses = jax.nn.softmax(jnp.maximum(logits - logits.max(-1, keepdims=True), -30))
        members = labels.filled(guesses) * seen[:, None]
        sizes = members.sum(0)
        means = points.T @ members / (sizes + MEAN_SHRINKAGE)
        within = scatter - (means * sizes / total) @ means.T
        slopes = jax.scipy.linalg.solve(within, means, assume_a="pos")
        return slopes, (jnp.log1p(sizes) - (means * slopes).sum(0)) / 2

    start = jnp.zeros((components, classes)), jnp.zeros(classes)
    return jax.lax.fori_loop(0, ROUNDS, one_round, start)


def anchored_pairs(
    points: Float[Array, "rows components"],
    labels: Labels,
    seen: Bool[Array, " rows"],
    anchor: Float[Array, "rows classes"],
) -> Linear:
    """The mixture for sigmoids. Each class has two Gaussians, for rows with it and without it.

    One round of EM is as accurate as several.
    """
    points, total = points * seen[:, None], jnp.maximum(1, seen.sum())
    members = labels.filled(jax.nn.sigmoid(jnp.maximum(anchor, -30))) * seen[:, None]
    sizes, sums = members.sum(0), points.T @ members
    present = sums / (sizes + MEAN_SHRINKAGE)
    absent = (points.sum(0)[:, None] - sums) / (total - sizes + MEAN_SHRINKAGE)
    slopes = jax.scipy.linalg.solve(_scatter(points, total), present - absent, assume_a="pos")
    # The Sherman-Morrison formula turns the total covariance's inverse into the within-class one.
    slopes /= 1 - sizes / total * (1 - sizes / total) * (slopes * (present - absent)).sum(0)
    return slopes, -(slopes * (present + absent)).sum(0) / 2


def _scatter(points: Float[Array, "rows components"], total: Array) -> Array:
    """The covariance of centred points, with shrinkage."""
    scatter, components = points.T @ points / total, points.shape[1]
    # Adding the mean variance keeps directions in which little varies from deciding the class.
    return scatter + (jnp.trace(scatter) / components + 1e-8) * jnp.eye(components)
