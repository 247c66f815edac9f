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
    """Holds out about a fifth of each class's labels. With too few groups there is no dev."""
    labels: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    totals: collections.Counter[int] = collections.Counter()
    for example in examples:
        if example.label is not None:
            labels[example.group][example.label] += 1
            totals[example.label] += 1
    # A class's last label stays in train, and one large group must not take most of a class.
    most = {label: min(count - 1, max(2, count // 2)) for label, count in totals.items()}
    taken: collections.Counter[int] = collections.Counter()
    held = set()
    for group in sorted(labels, key=lambda name: hashlib.sha256(name.encode()).digest()):
        own = labels[group]
        wanted = any(taken[label] < DEV_SHARE * totals[label] for label in own)
        if wanted and all(taken[label] + own[label] <= most[label] for label in own):
            held.add(group)
            taken += own
    splits: Splits = {"train": [], "dev": []}
    for example in examples:
        splits["dev" if example.group in held else "train"].append(example)
    return {name: split for name, split in splits.items() if split}
