"""Learns one calibrated linear classifier from frozen vectors and few labels.

The classifier is a blend (a weighted sum) of linear heads. They are added in three stages, and each
stage starts from the blend of those before it: class names and frequencies, ridge regressions on
the labelled rows, and Gaussian mixtures on all rows. docs/few-labels.md explains the method.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from tqdm.auto import tqdm

from mixmatch_jax.errors import require
from mixmatch_jax.few_labels.assessment import assess, scored_rows
from mixmatch_jax.few_labels.blending import Blend, blend
from mixmatch_jax.few_labels.blocks import Block, FeatureSpace, Indices, chunks, content_order
from mixmatch_jax.few_labels.folds import Folds
from mixmatch_jax.few_labels.heads import frequency_heads, name_heads
from mixmatch_jax.few_labels.learned import Learned
from mixmatch_jax.few_labels.mixture import mixture_heads
from mixmatch_jax.few_labels.numerics import small_solves, to_probabilities
from mixmatch_jax.few_labels.ridge import ridge_heads
from mixmatch_jax.models import two_towers
from mixmatch_jax.task import Label, Task

# The mixtures see a random sample of a larger table, which bounds their time and memory.
MAX_POOL_ROWS, _MAX_POOL_SCORES = 32_768, 2**24


def learn(
    blocks: Sequence[Block],
    labels: Sequence[Label | None],
    groups: Sequence[str] | Int[np.ndarray, " rows"],
    task: Task,
    *,
    dev: Bool[np.ndarray, " rows"] | None = None,
    use_unlabeled: bool = True,
    seed: int = 0,
) -> Learned:
    """Fits a classifier, and estimates its accuracy on new rows.

    Args:
        labels: None marks an unlabelled row.
        groups: each row's group. Cross-validation holds the rows of one group out together.
        dev: rows that are never trained on. Their labels help to weigh the heads, and give the
            accuracy if there are enough of them.
        use_unlabeled: if False, the result is that of a table without the unlabelled rows.
    """
    dev = np.zeros(len(labels), bool) if dev is None else dev
    group_numbers = np.unique(np.array(groups, object), return_inverse=True)[1]
    folds = Folds(content_order(blocks, seed), labels, group_numbers, dev, task)
    require(
        len(folds.labeled) or any(block.names is not None for block in blocks),
        "No training row has a label, and these towers cannot compare the rows with the class "
        "names; label some rows.",
    )
    with small_solves():
        final = _from_labels(FeatureSpace.centred_on(blocks, folds.labeled), folds)
        credit_before = None
        # Without labels to validate them, the mixtures would follow clusters that are not classes.
        if use_unlabeled and len(folds.unlabeled) and len(folds.held_out):
            rows = scored_rows(folds)
            credit_before = folds.credit(rows, final.held_out(folds, rows))
            del final  # With thousands of classes, its heads take a gigabyte.
            most = min(MAX_POOL_ROWS, _MAX_POOL_SCORES // folds.num_classes)
            pool = np.concatenate([folds.labeled[: most // 2], folds.unlabeled])
            final = _from_all_rows(blocks, folds, pool[:most])
    return assess(final, credit_before, folds)


def _from_labels(space: FeatureSpace, folds: Folds) -> Blend:
    """The first two stages, which need no unlabelled row."""
    start = blend([*name_heads(space, folds), *frequency_heads(space, folds)], space, folds)
    if not len(folds.labeled):
        return start
    return blend([*start.heads, *ridge_heads(space, folds, start.total)], space, folds)


def _from_all_rows(blocks: Sequence[Block], folds: Folds, pool: Indices) -> Blend:
    """All three stages. `pool` has the labelled and unlabelled rows that the mixtures see."""
    space = FeatureSpace.centred_on(blocks, pool)
    anchor = _from_labels(space, folds)
    mixtures = mixture_heads(space, folds, pool, anchor.total)
    bar = tqdm(mixtures, "mixtures", len(blocks), leave=False, disable=None, unit="")
    return blend([*anchor.heads, *bar], space, folds)


def probabilities(
    weights: dict[str, np.ndarray], blocks: Sequence[Block], task: Task
) -> Float[np.ndarray, "rows classes"]:
    """What `TwoTowers` would predict with these weights, computed in NumPy."""
    space = FeatureSpace(blocks, weights[two_towers.CENTER])
    kernel, bias = two_towers.SCALE * weights["head/kernel"], weights["head/bias"]
    rows = np.arange(len(blocks[0].vectors))
    return np.concatenate([to_probabilities(task, space[c] @ kernel + bias) for c in chunks(rows)])
