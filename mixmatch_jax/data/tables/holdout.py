"""Holding out a dev split without leaks: related rows form a group, and no group is divided.

Whether a group is held out depends on a hash of its name, and never on a label. So a table that
gains labels or rows can be prepared again without moving rows that a model was trained on into dev.
"""

import collections
import dataclasses
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from mixmatch_jax.data.dataset import NO_IMAGE, Example
from mixmatch_jax.data.readers.corpus import Splits
from mixmatch_jax.digests import digest_of_bytes

DEV_FRACTION = 0.2


def regrouped(examples: Sequence[Example]) -> list[Example]:
    """Merges the groups that share an image.

    A merged group takes the name of the member with the highest hash. It is therefore held out only
    if every member would have been, and merging never moves a training row into dev.
    """
    groups = DisjointSet(example.group for example in examples)
    first_group_of_image: dict[str, str] = {}
    for example in examples:
        for image in example.images:
            if image != NO_IMAGE:
                groups.merge(first_group_of_image.setdefault(image, example.group), example.group)
    names: dict[str, str] = {}
    for members in groups.subsets():
        names |= dict.fromkeys(members, max(members, key=hash_to_fraction))
    return [dataclasses.replace(example, group=names[example.group]) for example in examples]


def with_dev(examples: Sequence[Example]) -> Splits:
    """Divides the examples into train and dev, and leaves out a split that would be empty.

    About a fifth of the groups go to dev. A group with over a fifth of all rows stays in train.
    """
    sizes = collections.Counter(example.group for example in examples)
    held_out = {
        group
        for group, size in sizes.items()
        if hash_to_fraction(group) < DEV_FRACTION and size <= DEV_FRACTION * len(examples)
    }
    splits: Splits = {"train": [], "dev": []}
    for example in examples:
        splits["dev" if example.group in held_out else "train"].append(example)
    return {name: split for name, split in splits.items() if split}


def hash_to_fraction(name: str) -> float:
    """Maps a name to a pseudo-random number in [0, 1), the same in every run and on every machine.

    Splits are decided by it, so changing it would move rows between train, dev and test.
    """
    return int(digest_of_bytes(name), 16) / 2**256
