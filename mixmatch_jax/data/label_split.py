"""Choosing which training examples keep their labels."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.errors import require
from mixmatch_jax.tasks.task import Label, scores_of


class LabelSplit(NamedTuple):
    labeled: list[Example]
    unlabeled: list[Example]


def split_labels(
    examples: Sequence[Example],
    *,
    seed: int,
    fraction: float = 1.0,
    count: int | None = None,
    every_class: bool = True,
) -> LabelSplit:
    """Keeps the labels of whole groups, until there are `count` or `fraction` of them all.

    The groups are ordered by the seed and their names, so a smaller share is part of every larger
    one. With `every_class`, the first group of each class moves to the front. Every other example
    comes back with its label removed.
    """
    labels: dict[str, list[Label]] = {}
    for example in examples:
        if example.label is not None:
            labels.setdefault(example.group, []).append(example.label)
    require(labels, "No training example has a label; label some, and prepare the data again.")
    total = sum(map(len, labels.values()))
    wanted = wanted_labels(total, fraction, count)
    require(
        wanted <= total,
        f"data.labeled_count is {wanted:,}, but only {total:,} examples have labels.",
    )
    order = sorted(labels, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    first = _one_group_per_class(order, labels) if every_class else []
    if sum(len(labels[group]) for group in first[:-1]) >= wanted:  # too large to all be drawn
        first = _one_group_per_class(sorted(order, key=lambda name: len(labels[name])), labels)
    chosen = set()
    for group in dict.fromkeys([*first, *order]):
        if wanted <= 0:
            break
        chosen.add(group)
        wanted -= len(labels[group])

    split = LabelSplit([], [])
    for example in examples:
        if example.label is not None and example.group in chosen:
            split.labeled.append(example)
        else:
            split.unlabeled.append(dataclasses.replace(example, label=None))
    return split


def wanted_labels(total: int, fraction: float, count: int | None) -> int:
    return max(1, round(fraction * total)) if count is None else count


def _one_group_per_class(order: Sequence[str], labels: Mapping[str, list[Label]]) -> list[str]:
    first: dict[int, str] = {}
    for group in order:
        for label in labels[group]:
            for each in scores_of(label):
                first.setdefault(each, group)
    return list(dict.fromkeys(first.values()))
