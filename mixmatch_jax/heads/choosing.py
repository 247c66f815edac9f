"""Which rows to label next.

Each pick is the row whose label would most reduce a ridge regression's variance over the table
(transductive experimental design). That favours rows that many others resemble, and that no
labelled row does. Given a model, rows count by how uncertain it is about them, both as picks and
in the variance.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mixmatch_jax.heads.blocks import Block, Indices, Pools, content_order, spread
from mixmatch_jax.heads.linear import small_solves
from mixmatch_jax.task import MULTIPLE, Task

# The variance of the label noise that the regression assumes, for feature vectors of length 1.
NOISE = 0.3
# A larger table is sampled. So are the picks past the limit, as they matter little by then.
_MAX_ROWS, _MAX_PICKS = 16_384, 2048
# Rows within this squared distance of a labelled one are copies, and come last.
_SAME = 1e-4


def choose_rows(
    blocks: Sequence[Block],
    count: int,
    *,
    labeled: Bool[np.ndarray, " rows"],
    uncertainties: Float[np.ndarray, " rows"] | None = None,
    among: Indices | None = None,
    seed: int = 0,
    pools: Pools | None = None,
) -> Indices:
    """Up to `count` rows that are not `labeled` yet, the most useful first.

    Only the rows that they are chosen `among` are read, which should include the labelled ones.
    """
    order = content_order(blocks, seed, among)
    free = order[~labeled[order]]
    rows = np.concatenate([spread(free, _MAX_ROWS), spread(order[labeled[order]], _MAX_ROWS)])
    picks = min(count, len(free), _MAX_PICKS)
    if not picks:
        return free[:0]
    with small_solves():
        pool = (pools or Pools()).of(blocks, rows, order)
        labeled_last = np.argsort(labeled[pool.rows], kind="stable")
        # Without an intercept, labels elsewhere would seem to settle the cluster at the centre.
        points = np.pad(pool.points[labeled_last], ((0, 0), (0, 1)), constant_values=0.2)
        uncertainty = np.ones(len(rows)) if uncertainties is None else uncertainties[rows]
        places = _greedy_picks(points, uncertainty / uncertainty.mean(), labeled[rows], picks)
    chosen = rows[np.asarray(places)[:picks]]
    return np.concatenate([chosen, spread(free[~np.isin(free, chosen)], count - picks)])


def uncertainty_of(
    task: Task, probabilities: Float[np.ndarray, "rows classes"]
) -> Float[np.ndarray, " rows"]:
    """Margin uncertainty: near 1 where the two likeliest classes tie, and else less."""
    if task.kind == MULTIPLE:  # the margin says nothing where two classes can both be right
        return 1.001 - task.confidence(probabilities)
    second, first = np.partition(probabilities, -2)[:, -2:].T
    return 1.001 - (first - second)


@jax.jit
def _greedy_picks(
    points: Float[Array, "rows components"],
    uncertainty: Float[Array, " rows"],
    labeled: Bool[Array, " rows"],
    picks: int,
) -> Int[Array, " most_picks"]:
    """Picks rows greedily, with a rank-one update of the covariance and the scores after each."""
    known, lengths = points * labeled[:, None], jnp.square(points).sum(-1)
    moments = (points * uncertainty[:, None]).T @ points / len(points)
    covariance = jnp.linalg.inv(jnp.eye(points.shape[1]) + known.T @ known / NOISE)
    reach = points @ covariance
    benefit, variance = (reach @ moments * reach).sum(-1), (reach * points).sum(-1)

    def copies_of(row: Array) -> Bool[Array, " rows"]:
        return lengths + lengths[row] - 2 * (points @ points[row]) < _SAME

    def pick(step: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen, used, copy, covariance, benefit, variance = state
        score = jnp.where(copy, -1, uncertainty * benefit / (variance + NOISE))
        row = jnp.where(used, -jnp.inf, score).argmax()
        update = covariance @ points[row] / jnp.sqrt(variance[row] + NOISE)
        overlap, moved = points @ update, moments @ update
        return (
            chosen.at[step].set(row),
            used.at[row].set(True),
            copy | copies_of(row),
            covariance - jnp.outer(update, update),
            benefit + overlap * (overlap * (update @ moved) - points @ (2 * covariance @ moved)),
            variance - jnp.square(overlap),
        )

    # `choose_rows` puts the labelled rows last.
    first_labeled = len(points) - labeled.sum()
    copy = jax.lax.fori_loop(first_labeled, len(points), lambda row, c: c | copies_of(row), labeled)
    start = jnp.zeros(_MAX_PICKS, int), labeled, copy, covariance, benefit, variance
    return jax.lax.fori_loop(0, picks, pick, start)[0]
