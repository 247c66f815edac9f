"""Groups that keep related rows together, and a dev set made of whole groups."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.corpus import Splits

DEV_SHARE = 0.2


def regrouped(examples: Sequence[Example]) -> list[Example]:
    """Merges groups that share an image. Each takes the first of its members' names."""
    groups = DisjointSet(example.group for example in examples)
    owners: dict[str, str] = {}
    for example in examples:
        for image in example.images:
            groups.merge(owners.setdefault(image, example.group), example.group)
    names: dict[str, str] = {}
    for members in groups.subsets():
        names |= dict.fromkeys(members, min(members))
    return [dataclasses.replace(example, group=names[example.group]) for example in examples]


def with_dev(examples: Sequence[Example]) -> Splits:
    """Holds out up to a fifth of the labels, but never the last of a class. Dev may be absent."""
    labels: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    left: collections.Counter[int] = collections.Counter()
    for example in examples:
        if example.label is not None:
            labels[example.group][example.label] += 1
            left[example.label] += 1
    room, held = max(1.0, DEV_SHARE * left.total()), set()
    for group in sorted(labels, key=lambda name: hashlib.sha256(name.encode()).digest()):
        own = labels[group]
        # A small overshoot is better than no dev set, but one large group must not take it all.
        fits = own.total() <= 2 * room and all(left[label] > own[label] for label in own)
        if fits:
            held.add(group)
            left -= own
            room -= own.total()
    splits: Splits = {"train": [], "dev": []}
    for example in examples:
        splits["dev" if example.group in held else "train"].append(example)
    return {name: split for name, split in splits.items() if split}
