"""From vectors and few labels to a calibrated classifier."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from mixmatch_jax.errors import require
from mixmatch_jax.few_labels.blocks import Block, Space, chunks, unit
from mixmatch_jax.few_labels.learned import Candidate, HeldOut, Learned
from mixmatch_jax.models import two_towers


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
    """Fits ridge regression beside the class names. A label of -1 marks an unlabelled row."""
    train = np.ones(len(labels), bool) if dev is None else ~dev
    rows = np.flatnonzero(train & (labels >= 0))
    require(
        len(rows) or any(block.names is not None for block in blocks),
        "No row has a label, and these towers cannot read the class names; label some rows.",
    )
    space = Space(blocks, np.flatnonzero(train) if use_unlabeled else rows)
    names = np.hstack(
        [
            np.zeros((num_classes, width)) if b.names is None else unit(b.names - b.names.mean(0))
            for b, width in zip(blocks, space.widths, strict=True)
        ]
    ).T
    vectors, targets = space[rows], np.eye(num_classes)[labels[rows]]
    inverse = np.linalg.inv(vectors @ vectors.T + np.eye(len(rows)))
    dual = inverse @ targets
    kernel = 8 * (names + vectors.T @ dual)
    left_out = 8 * (vectors @ names + targets - dual / np.diag(inverse)[:, None])
    accuracy = float(np.mean(left_out.argmax(-1) == labels[rows])) if len(rows) else None
    return Learned(
        two_towers.linear_weights(np.concatenate(space.centers), kernel, np.zeros(num_classes)),
        (Candidate("labels and names", False, accuracy, 1.0),),
        None,
        None,
        None,
        None,
        "too few labels to tell",
        HeldOut(rows, special.softmax(left_out, -1)),
    )


def probabilities(
    weights: dict[str, np.ndarray], blocks: Sequence[Block]
) -> Float[np.ndarray, "rows classes"]:
    """What `TwoTowers` predicts with these weights."""
    widths = [block.vectors.shape[1] for block in blocks]
    parts = []
    for rows in chunks(np.arange(len(blocks[0].vectors))):
        vectors = np.hstack([block.vectors[rows] for block in blocks])
        states = two_towers.normalized(vectors, weights[two_towers.CENTER], widths)
        logits = two_towers.SCALE * states @ weights["head/kernel"] + weights["head/bias"]
        parts.append(special.softmax(np.asarray(logits), -1))
    return np.concatenate(parts)
