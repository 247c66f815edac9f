"""Choosing which training examples keep their labels."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.errors import require


class LabelSplit(NamedTuple):
    labeled: list[Example]
    unlabeled: list[Example]


def split_labels(
    examples: Sequence[Example], *, seed: int, fraction: float = 1.0, count: int | None = None
) -> LabelSplit:
    """Keeps the labels of whole groups, until there are `count` or `fraction` of them all.

    The groups' order depends only on the seed and their names, so a smaller share is part of
    every larger one. Every other example comes back with its label removed.
    """
    sizes = collections.Counter(example.group for example in examples if example.label is not None)
    require(sizes, "No training example has a label; label some, and prepare the data again.")
    wanted = max(1, round(fraction * sizes.total())) if count is None else count
    require(
        wanted <= sizes.total(),
        f"data.labeled_count is {wanted:,}, but only {sizes.total():,} examples have labels.",
    )
    chosen = set()
    for group in sorted(sizes, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest()):
        if wanted <= 0:
            break
        chosen.add(group)
        wanted -= sizes[group]

    split = LabelSplit([], [])
    for example in examples:
        if example.label is not None and example.group in chosen:
            split.labeled.append(example)
        else:
            split.unlabeled.append(dataclasses.replace(example, label=None))
    return split
