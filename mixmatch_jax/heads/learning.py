"""Learns one calibrated linear classifier from frozen vectors and few labels.

The classifier is a blend (a weighted sum) of linear heads. They are added in three stages, and each
stage starts from the blend of those before it: class names and frequencies, ridge regressions on
the labelled rows, and Gaussian mixtures on all rows. docs/how-it-works.md has the method.
"""

import copy
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mixmatch_jax.errors import require
from mixmatch_jax.heads.assessment import Evidence, Learned, assess
from mixmatch_jax.heads.blending import Blend, blend
from mixmatch_jax.heads.blocks import (
    Block,
    FeatureSpace,
    Indices,
    Pool,
    Pools,
    content_order,
    spread,
)
from mixmatch_jax.heads.coverage import doubt_about
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import (
    answer_heads,
    frequency_heads,
    name_heads,
    ridge_heads,
    small_solves,
)
from mixmatch_jax.heads.mixture import mixture_heads
from mixmatch_jax.heads.teaching import taught_head
from mixmatch_jax.models.config import ANSWERS, PAIR
from mixmatch_jax.task import Label, Task

# The mixtures see a sample of a larger table, which bounds their time and memory.
MAX_POOL_ROWS, _MAX_POOL_SCORES = 32_768, 2**24
_ROWS_TO_CENTRE = 2048
# Names describe the rows if they save this fraction of the labels' cross-entropy, up to a bit for
# each row. They have this many nats in hand, so that a few labels cannot refute them by chance.
_NAMES_SAVE, _NAMES_IN_HAND = 0.08, 1.5


def learn(
    blocks: Sequence[Block],
    labels: Sequence[Label | None],
    groups: Sequence[str] | Int[np.ndarray, " rows"],
    task: Task,
    *,
    dev: Bool[np.ndarray, " rows"] | None = None,
    encoded: Indices | None = None,
    read: Indices | None = None,
    listed: bool = True,
    teacher: Sequence[Block] = (),
    use_unlabeled: bool = True,
    seed: int = 0,
    pools: Pools | None = None,
) -> Learned:
    """Fits a classifier, and estimates its accuracy on new rows.

    Args:
        labels: None marks an unlabelled row.
        groups: each row's group. Cross-validation holds the rows of one group out together.
        dev: rows that are never trained on. Their labels help to weigh the heads, and give the
            accuracy if there are enough of them and they stand for the table.
        encoded: the only rows that the blocks hold: the labelled ones, and a random sample.
        read: the same for the blocks of cross-modal models, which may hold fewer still.
        listed: whether the task has all the classes, and not just those that have labels.
        teacher: the blocks of a classifier that is learned first, and guesses the missing labels.
        use_unlabeled: if False, the unlabelled rows only show whether the others stand for them.
        pools: those of earlier calls on the same vectors.
    """
    dev = np.zeros(len(labels), bool) if dev is None else dev
    group_numbers = _numbered(groups)
    whole = (
        blocks if read is None else [each for each in blocks if each.kind not in (PAIR, ANSWERS)]
    )
    order = content_order(whole, seed, encoded)
    folds = Folds(order, labels, group_numbers, dev, task, read, listed)
    require(
        len(folds.labeled) or any(block.names is not None for block in (*blocks, *teacher)),
        "No training row has a label, and these towers cannot compare the rows with the class "
        "names; label some rows.",
    )
    with small_solves():
        table = order[folds.known[order] | ~dev[order]]
        evidence, ignored = _weigh_evidence(whole, teacher or blocks, table, folds)
        if ignored.any():
            labels = [None if out else label for label, out in zip(labels, ignored, strict=True)]
            folds = Folds(order, labels, group_numbers, dev, task, read, listed)
        if evidence.on_dev and evidence.doubt:
            folds.held_out = folds.dev
        centre = folds.labeled
        if use_unlabeled and not len(centre) and any(block.kind == ANSWERS for block in blocks):
            centre = spread(folds.unlabeled, _ROWS_TO_CENTRE)  # for the answers' mean scores
        final = _from_labels(FeatureSpace.centred_on(blocks, centre), folds)
        # Without labels to validate them, the mixtures would follow clusters that are not classes.
        if not (use_unlabeled and len(folds.unlabeled) and (teacher or len(folds.held_out))):
            return assess(final, None, folds, evidence)
        credit_before = folds.credit(evidence.rows, final.held_out(folds, evidence.rows))
        del final  # With thousands of classes, its heads take a gigabyte.
        most = pool_size(folds.num_classes)
        labeled = spread(folds.labeled, most // 2)
        rows = np.append(labeled, spread(folds.unlabeled, most - len(labeled)))
        pool = (pools or Pools()).of(blocks, rows, order)
        if not teacher:
            return assess(_from_all_rows(blocks, folds, pool), credit_before, folds, evidence)
        guessing = _teacher(teacher, folds, pool, evidence)
        final = _from_guesses(blocks, folds, pool, guessing)
        return assess(final, credit_before, folds, evidence, guessing)


def pool_size(num_classes: int) -> int:
    return min(MAX_POOL_ROWS, _MAX_POOL_SCORES // num_classes)


def held_out_losses(
    blocks: Sequence[Block],
    labels: Sequence[Label | None],
    groups: Sequence[str],
    dev: Bool[np.ndarray, " rows"],
    task: Task,
    seed: int = 0,
) -> Float[np.ndarray, " rows"]:
    """The held-out loss on each of some labelled rows, to compare sets of blocks by."""
    order = content_order(blocks[:1], seed)  # all sets begin alike, and so get the same folds
    folds = Folds(order, labels, _numbered(groups), dev, task)
    with small_solves():
        return _from_labels(FeatureSpace.centred_on(blocks, order), folds).cross_entropy(folds)


def _numbered(groups: Sequence[str] | Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    return np.unique(np.array(groups, object), return_inverse=True)[1]


def _weigh_evidence(
    whole: Sequence[Block], blocks: Sequence[Block], table: Indices, folds: Folds
) -> tuple[Evidence, Bool[np.ndarray, " rows"]]:
    """Which rows give the accuracy, and which rows' labels must not shape the model.

    `whole` are those of the `blocks` that hold every row of the `table`.
    """
    space = FeatureSpace.centred_on(whole, spread(table, _ROWS_TO_CENTRE))
    train, dev = (doubt_about(rows, table, space, folds) for rows in (folds.labeled, folds.dev))
    if train.reason and not train.lopsided and len(blocks) > len(whole):
        # Scores of answers can show that a class is missing where no tower can.
        read = table[folds.known[table] | np.isin(table, folds.unlabeled)]
        again = doubt_about(folds.labeled, read, FeatureSpace.centred_on(blocks, read), folds)
        train = train._replace(lopsided=again.lopsided)
    enough_dev = folds.are_enough(folds.dev)
    on_dev = enough_dev and not dev.reason
    # Lopsided labels would reward a model for forgetting the other classes, unless dev rows object.
    named = any(block.names is not None for block in blocks)
    use_labels = on_dev or not (train.lopsided and named)

    ignored = np.zeros(len(folds.labels), bool)
    ignored[folds.labeled] = not use_labels
    ignored[folds.dev] = dev.lopsided or bool(enough_dev and dev.reason) or not use_labels
    ignored[folds.leaked] = not use_labels
    rows = folds.dev if on_dev else folds.held_out[len(folds.dev) :]
    if not on_dev and (train.reason or not folds.keeps_groups):
        rows = rows[:0]
    dev_doubt = dev.reason if enough_dev else None
    return Evidence(rows, on_dev, train.reason, dev_doubt, len(folds.leaked), use_labels), ignored


def _from_labels(space: FeatureSpace, folds: Folds) -> Blend:
    """The first two stages, which need no unlabelled row."""
    start = _from_names(space, folds)
    if not len(folds.labeled):
        return start
    return blend([*start.heads, *ridge_heads(space, folds, start.total)], space, folds)


def _from_names(space: FeatureSpace, folds: Folds) -> Blend:
    """The classes' frequencies, and their names if the labels show that those describe the rows.

    Names such as "yes" and "no" resemble some rows more than others by accident. A small weight
    would not make them harmless, since the later stages build on this one.
    """
    plain = blend([*answer_heads(space, folds), *frequency_heads(space, folds)], space, folds)
    if not (names := name_heads(space, folds)):
        return plain
    named = blend([*names, *plain.heads], space, folds)
    before, after = plain.cross_entropy(folds), named.cross_entropy(folds)
    needed = _NAMES_SAVE * min(before.sum(), np.log(2) * len(before)) - _NAMES_IN_HAND
    return named if before.sum() - after.sum() > needed or not len(folds.labeled) else plain


def _from_all_rows(blocks: Sequence[Block], folds: Folds, pool: Pool) -> Blend:
    """All three stages. `pool` has the labelled and unlabelled rows that the mixtures see."""
    space = FeatureSpace(blocks, pool.center)
    anchor = _from_labels(space, folds)
    return blend([*anchor.heads, *mixture_heads(space, folds, pool, anchor.total)], space, folds)


def _teacher(blocks: Sequence[Block], folds: Folds, pool: Pool, evidence: Evidence) -> Blend:
    """It is not weighed on the dev rows, unless the other labels are too unlike the table."""
    if not evidence.doubt:
        folds = copy.copy(folds)
        folds.held_out = folds.held_out[len(folds.dev) :]
    if len(folds.held_out):
        return _from_all_rows(blocks, folds, Pool(blocks, pool.rows))
    return _from_labels(FeatureSpace.centred_on(blocks, pool.rows), folds)


def _from_guesses(blocks: Sequence[Block], folds: Folds, pool: Pool, teacher: Blend) -> Blend:
    space = FeatureSpace(blocks, pool.center)
    return blend([taught_head(space, folds, pool, teacher)], space, folds)
