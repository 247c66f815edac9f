"""What a reader is given, and what it hands to the store."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.dataset import Example, Image
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.tasks.task import Task

Splits = dict[str, list[Example]]


@dataclasses.dataclass(frozen=True)
class Columns:
    """A table's own names for its columns. Unset, each has its usual name."""

    sentence: str | None = None
    images: tuple[str, ...] = ()
    label: str | None = None
    id: str | None = None
    group: str | None = None
    split: str | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """Where a corpus's regions come from, and how its table is read.

    Attributes:
        features: ready-made ones: a TSV file, its zip, or a folder of those or of .npz files.
        images: a folder of pictures for a ViT. Unset, a table's paths start at the table.
        extractor: the ViT's Hub id or folder or, with `features`, a name for what made them.
        grid: the ViT's regions along each side of an image.
        cache: a folder that keeps the ViT's features, for the next time that they are needed.
        drop_missing: leaves out examples whose pictures are unreadable, or have no features.
    """

    features: epath.PathLike | None = None
    images: epath.PathLike | None = None
    extractor: str | None = None
    grid: int | None = None
    cache: epath.PathLike | None = None
    drop_missing: bool = False
    columns: Columns = dataclasses.field(default_factory=Columns)


class Corpus(NamedTuple):
    """`images` is read once, and yields each image that an example needs at most once.

    `pictures` holds the file of each image that has one.
    """

    task: Task
    splits: Splits
    images: Iterable[Image]
    extractor: Extractor
    pictures: Mapping[str, str] = {}


def image_ids(splits: Splits) -> set[str]:
    return {image for split in splits.values() for example in split for image in example.images}
