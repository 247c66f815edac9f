"""Choosing which training examples keep their labels."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.text_files import read_text
from mixmatch_jax.digests import digest_of_bytes
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.task import Label, scores_of


class LabelSplit(NamedTuple):
    """The training examples that keep their labels, and all others with their labels removed."""

    labeled: list[Example]
    unlabeled: list[Example]

    @property
    def to_guess(self) -> list[Example]:
        """A method's unlabelled data. If every example has its label, those serve as that too."""
        return self.unlabeled or self.labeled


def split_labels(
    examples: Sequence[Example],
    *,
    seed: int,
    fraction: float = 1.0,
    count: int | None = None,
    every_class: bool = True,
) -> LabelSplit:
    """Keeps the labels of whole groups, until `count` labels or `fraction` of all labels are kept.

    Groups are taken in an order that depends only on the seed and their names, so the labels of a
    smaller fraction are among those of every larger one. With `every_class`, the first group of
    each class moves to the front of that order. The exception is a count that is too small for
    those groups: it gets each class's smallest group instead, which a larger count may not have.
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
        f"data.labeled_count is {wanted:,}, but only {total:,} examples have labels; lower it.",
    )
    order = sorted(labels, key=lambda name: digest_of_bytes(f"{seed}/{name}"))
    class_groups = _one_group_per_class(order, labels) if every_class else []
    if sum(len(labels[group]) for group in class_groups[:-1]) >= wanted:
        # The labels would run out before every class had one, so take each class's smallest group.
        class_groups = _one_group_per_class(
            sorted(order, key=lambda name: len(labels[name])), labels
        )
    chosen = set()
    for group in dict.fromkeys([*class_groups, *order]):
        if wanted <= 0:
            break
        chosen.add(group)
        wanted -= len(labels[group])
    return _keeping(examples, lambda example: example.group in chosen)


def listed_labels(examples: Sequence[Example], path: epath.Path) -> LabelSplit:
    """Keeps the labels of the examples whose ids a file lists, even where that divides a group."""
    ids = set(filter(None, map(str.strip, read_text(path).split("\n"))))
    require(ids, f"{path} lists no id; put one on each line.")
    unknown = ids - {example.id for example in examples if example.label is not None}
    require(
        not unknown,
        f"{path} lists ids that no labelled train example has: {some_of(sorted(unknown))}; check "
        "that it is for this data, and that none of its rows is held out as dev.",
    )
    return _keeping(examples, lambda example: example.id in ids)


def _keeping(examples: Sequence[Example], is_kept: Callable[[Example], bool]) -> LabelSplit:
    split = LabelSplit([], [])
    for example in examples:
        if example.label is not None and is_kept(example):
            split.labeled.append(example)
        else:
            split.unlabeled.append(dataclasses.replace(example, label=None))
    return split


def wanted_labels(total: int, fraction: float, count: int | None) -> int:
    """How many of `total` labels to keep: `count` if it is set, or else `fraction` of them."""
    return max(1, round(fraction * total)) if count is None else count


def _one_group_per_class(order: Sequence[str], labels: Mapping[str, list[Label]]) -> list[str]:
    """For each class, the first group in `order` that has a label of it."""
    first_group: dict[int, str] = {}
    for group in order:
        for label in labels[group]:
            for each in scores_of(label):
                first_group.setdefault(each, group)
    return list(dict.fromkeys(first_group.values()))
