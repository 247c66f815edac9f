"""The heads that learn from unlabelled rows: anchored Gaussian mixtures.

Each class is one Gaussian, and all share a covariance. Left alone, EM would follow the data's
clusters whatever the question is. So the logits of a head that was fitted on the labels, the
anchor, are added in every E step, much as in TransCLIP (Zanella, Gérin and Ben Ayed 2024).
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mixmatch_jax.few_labels.blocks import Indices, Space
from mixmatch_jax.few_labels.components import principal_components
from mixmatch_jax.few_labels.folds import Folds
from mixmatch_jax.few_labels.heads import Head, Prior

MIXTURE_PRIOR = Prior(0.2, 0.1)
ANCHOR_STRENGTH = 2.0
ROUNDS = 4
# Each class's mean is pulled towards the overall mean as if by this many rows.
MEAN_SHRINKAGE = 10.0


def mixture_heads(space: Space, folds: Folds, pool: Indices, anchor: Head) -> Iterator[Head]:
    """One mixture for each block, fitted to the rows of `pool`."""
    vectors = space[pool]
    for (name, columns), share in zip(space.columns.items(), space.shares, strict=True):
        points, axes, mean = principal_components(vectors[:, columns])
        slopes, bias = _each_fit(
            points, vectors, folds.labels[pool], folds.seen(pool), anchor.kernel, anchor.bias
        )
        kernel = np.zeros(anchor.kernel.shape, np.float32)
        kernel[:, columns] = np.asarray(axes) @ np.asarray(slopes)
        yield Head(
            f"anchored mixture on {name}",
            kernel,
            np.asarray(bias) - np.asarray(mean) @ kernel[:, columns],
            MIXTURE_PRIOR._replace(mean=share * MIXTURE_PRIOR.mean),
        )


@jax.jit
def _each_fit(
    points: Float[Array, "rows components"],
    vectors: Float[Array, "rows width"],
    labels: Int[Array, " rows"],
    seen: Bool[Array, "fits rows"],
    kernel: Float[Array, "fits width classes"],
    bias: Float[Array, "fits classes"],
) -> tuple[Float[Array, "fits components classes"], Float[Array, "fits classes"]]:
    return jax.lax.map(
        lambda fit: anchored_mixture(points, labels, fit[0], vectors @ fit[1] + fit[2]),
        (seen, kernel, bias),
    )


def anchored_mixture(
    points: Float[Array, "rows components"],
    labels: Int[Array, " rows"],
    seen: Bool[Array, " rows"],
    anchor: Float[Array, "rows classes"],
) -> tuple[Float[Array, "components classes"], Float[Array, " classes"]]:
    """The slopes and bias of the mixture's logits, without the anchor. The points are centred."""
    components, classes = points.shape[1], anchor.shape[1]
    points, total = points * seen[:, None], jnp.maximum(1, seen.sum())
    scatter = points.T @ points / total
    # Adding the mean variance keeps directions in which little varies from deciding the class.
    scatter += (jnp.trace(scatter) / components + 1e-8) * jnp.eye(components)
    truth = jax.nn.one_hot(labels, classes)

    def one_round(_: int, head: tuple[Array, Array]) -> tuple[Array, Array]:
        logits = points @ head[0] + head[1] + ANCHOR_STRENGTH * anchor
        # The floor keeps out subnormal numbers, which are very slow on a CPU.
        guesses = jax.nn.softmax(jnp.maximum(logits - logits.max(-1, keepdims=True), -30))
        members = jnp.where(labels[:, None] >= 0, truth, guesses) * seen[:, None]
        sizes = members.sum(0)
        means = points.T @ members / (sizes + MEAN_SHRINKAGE)
        within = scatter - (means * sizes / total) @ means.T
        slopes = jax.scipy.linalg.solve(within, means, assume_a="pos")
        return slopes, (jnp.log1p(sizes) - (means * slopes).sum(0)) / 2

    start = jnp.zeros((components, classes)), jnp.zeros(classes)
    return jax.lax.fori_loop(0, ROUNDS, one_round, start)
