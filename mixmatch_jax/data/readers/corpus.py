"""What a reader hands to the store."""

from collections.abc import Iterable
from typing import NamedTuple

from mixmatch_jax.data.dataset import Example, Image
from mixmatch_jax.task import Task


class Corpus(NamedTuple):
    """`images` is read once. It yields each image that an example needs at most once."""

    task: Task
    splits: dict[str, list[Example]]
    images: Iterable[Image]


def image_ids(splits: dict[str, list[Example]]) -> set[str]:
    return {image for split in splits.values() for example in split for image in example.images}
