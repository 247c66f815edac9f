"""Groups that keep related rows together, and a dev set made of whole groups.

A group's side depends on its name, and on no label. So a table that gains labels or rows can be
prepared again without moving rows that a model was trained on into dev.
"""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from mixmatch_jax.data.dataset import NO_IMAGE, Example
from mixmatch_jax.data.readers.corpus import Splits

DEV_SHARE = 0.2


def regrouped(examples: Sequence[Example]) -> list[Example]:
    """Merges groups that share an image. The whole is held out only if each part would be."""
    groups = DisjointSet(example.group for example in examples)
    owners: dict[str, str] = {}
    for example in examples:
        for image in example.images:
            if image != NO_IMAGE:
                groups.merge(owners.setdefault(image, example.group), example.group)
    names: dict[str, str] = {}
    for members in groups.subsets():
        names |= dict.fromkeys(members, max(members, key=_draw))
    return [dataclasses.replace(example, group=names[example.group]) for example in examples]


def with_dev(examples: Sequence[Example]) -> Splits:
    """Holds out about a fifth of the groups, but none that has over a fifth of the rows."""
    sizes = collections.Counter(example.group for example in examples)
    held = {
        group
        for group, size in sizes.items()
        if _draw(group) < DEV_SHARE and size <= DEV_SHARE * len(examples)
    }
    splits: Splits = {"train": [], "dev": []}
    for example in examples:
        splits["dev" if example.group in held else "train"].append(example)
    return {name: split for name, split in splits.items() if split}


def _draw(group: str) -> float:
    """A number from 0 to 1 that is as good as random, and always the same."""
    return int.from_bytes(hashlib.sha256(group.encode()).digest()) / 2**256
