"""From vectors and few labels to one calibrated linear classifier.

Heads are added in three stages, and each stage starts from the blend of those before it: class
names and sizes, regressions on the labelled rows, and mixtures on the unlabelled rows.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special
from tqdm.auto import tqdm

from mixmatch_jax.errors import require
from mixmatch_jax.few_labels.assessment import assess
from mixmatch_jax.few_labels.blending import Blend, blend
from mixmatch_jax.few_labels.blocks import Block, Indices, Space, chunks, content_order
from mixmatch_jax.few_labels.folds import Folds
from mixmatch_jax.few_labels.heads import name_heads, size_head
from mixmatch_jax.few_labels.learned import Learned
from mixmatch_jax.few_labels.mixture import mixture_heads
from mixmatch_jax.few_labels.numerics import small_solves
from mixmatch_jax.few_labels.ridge import ridge_heads
from mixmatch_jax.models import two_towers

# The mixtures see a random sample of a larger table, which bounds their time and memory.
MOST_POOL_ROWS = 32_768


def learn(
    blocks: Sequence[Block],
    labels: Int[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
    num_classes: int,
    *,
    dev: Bool[np.ndarray, " rows"] | None = None,
    use_unlabeled: bool = True,
    seed: int = 0,
) -> Learned:
    """Fits a classifier, and estimates its accuracy on new rows.

    Args:
        labels: -1 marks an unlabelled row.
        groups: rows of one group are held out together.
        dev: rows that are never trained on. Their labels help to weigh the heads, and give the
            accuracy if there are enough of them.
        use_unlabeled: if False, the result is that of a table without the unlabelled rows.
    """
    dev = np.zeros(len(labels), bool) if dev is None else dev
    folds = Folds(content_order(blocks, seed), labels, groups, dev, num_classes)
    require(
        len(folds.labeled) or any(block.names is not None for block in blocks),
        "No training row has a label, and these towers cannot read the class names; "
        "label some rows.",
    )
    with small_solves():
        final = labeled_only = _from_labels(Space.centred_on(blocks, folds.labeled), folds)
        # Without a label to check them by, the mixtures would follow whatever clusters there are.
        if use_unlabeled and len(folds.unlabeled) and len(folds.held_out):
            pool = np.concatenate([folds.labeled[: MOST_POOL_ROWS // 2], folds.unlabeled])
            final = _from_all_rows(blocks, folds, pool[:MOST_POOL_ROWS])
    return assess(final, labeled_only, folds)


def _from_labels(space: Space, folds: Folds) -> Blend:
    start = blend([*name_heads(space, folds), size_head(space, folds)], space, folds)
    if not len(folds.labeled):
        return start
    return blend([*start.heads, *ridge_heads(space, folds, start.total)], space, folds)


def _from_all_rows(blocks: Sequence[Block], folds: Folds, pool: Indices) -> Blend:
    space = Space.centred_on(blocks, pool)
    anchor = _from_labels(space, folds)
    mixtures = mixture_heads(space, folds, pool, anchor.total)
    bar = tqdm(mixtures, "mixtures", len(blocks), leave=False, disable=None, unit="")
    return blend([*anchor.heads, *bar], space, folds)


def probabilities(
    weights: dict[str, np.ndarray], blocks: Sequence[Block]
) -> Float[np.ndarray, "rows classes"]:
    """What `TwoTowers` predicts with these weights."""
    space = Space(blocks, weights[two_towers.CENTER])
    kernel, bias = two_towers.SCALE * weights["head/kernel"], weights["head/bias"]
    rows = np.arange(len(blocks[0].vectors))
    return np.concatenate([special.softmax(space[c] @ kernel + bias, -1) for c in chunks(rows)])
