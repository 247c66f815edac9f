"""Which rows to label next."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from mixmatch_jax.few_labels.blocks import Block, Indices, Space


def choose_rows(
    blocks: Sequence[Block],
    count: int,
    *,
    taken: Bool[np.ndarray, " rows"],
    eligible: Bool[np.ndarray, " rows"],
    probabilities: Float[np.ndarray, "rows classes"] | None = None,
    seed: int = 0,
) -> Indices:
    """Up to `count` rows that are eligible and not taken, spread over the data."""
    rows = np.flatnonzero(taken | eligible)
    vectors = Space(blocks, rows)[rows]
    doubt = 1 if probabilities is None else 1.01 - probabilities[rows].max(-1)
    nearest = (vectors @ vectors[taken[rows]].T).max(-1, initial=-len(blocks))
    free, chosen = ~taken[rows], []
    for _ in range(min(count, free.sum())):
        chosen.append(np.where(free, doubt * (len(blocks) - nearest), -np.inf).argmax())
        free[chosen[-1]] = False
        nearest = np.maximum(nearest, vectors @ vectors[chosen[-1]])
    return rows[chosen]
