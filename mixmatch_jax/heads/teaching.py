"""The head that learns from a teacher's guesses for the unlabelled rows (distillation)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mixmatch_jax.heads.blending import Blend
from mixmatch_jax.heads.blocks import FeatureSpace, Pool
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import Head, Prior
from mixmatch_jax.heads.mixture import Labels

TAUGHT = "head on the teacher's guesses"
TAUGHT_PRIOR = Prior(1.0, 0.3)
# The prior variance of each weight, for features of length 1.
_VARIANCE = 5.0
_STEPS = 30


def taught_head(space: FeatureSpace, folds: Folds, pool: Pool, teacher: Blend) -> Head:
    """A logistic regression on the labels and on the teacher's probabilities for the other rows.

    Each fit learns from the teacher's fit of the same number, so no held-out label reaches it.
    """
    rows, total = pool.rows, teacher.total
    guesses = folds.task.probabilities(teacher.space[rows] @ total.kernel + total.bias[:, None])
    targets = Labels(folds.truth(rows), folds.known[rows]).filled(guesses)
    scale = np.sqrt(_VARIANCE * space.per_column(space.block_weights))
    features = jnp.pad(pool.vectors * scale, ((0, 0), (0, 1)), constant_values=_VARIANCE**0.5)
    weights = np.asarray(_regress(folds.task.probabilities, features, targets, folds.seen(rows)))
    kernel, bias = weights[:, :-1] * scale[:, None], weights[:, -1] * _VARIANCE**0.5
    return Head(TAUGHT, kernel, bias, TAUGHT_PRIOR)


@functools.partial(jax.jit, static_argnums=0)
def _regress(
    probabilities: Callable[[Array], Array],
    features: Float[Array, "rows width"],
    targets: Float[Array, "fits rows classes"],
    seen: Bool[Array, "fits rows"],
) -> Float[Array, "fits width classes"]:
    """Minimises the cross-entropy under a standard normal prior, by Nesterov's method.

    Every step is scaled by one bound on the curvature (Böhning 1992), so there is no step size.
    """
    curvature = features.T @ features / 2 + jnp.eye(features.shape[1])
    inverse = jnp.linalg.inv(curvature)

    def step(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead = state[0] + count / (count + 3) * (state[0] - state[1])
        errors = probabilities(jnp.einsum("rw,wfc->rfc", features, ahead)) - wanted
        gradient = jnp.einsum("rw,rfc->wfc", features, errors * seen.T[..., None]) + ahead
        return ahead - jnp.einsum("vw,wfc->vfc", inverse, gradient), state[0]

    wanted = targets.swapaxes(0, 1)
    start = jnp.zeros((features.shape[1], *wanted.shape[1:]))
    return jax.lax.fori_loop(0, _STEPS, step, (start, start))[0].swapaxes(0, 1)
