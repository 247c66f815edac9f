"""What a reader is given, and what it hands to the store."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.dataset import NO_IMAGE, Example, Image
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.tasks.task import Task

Splits = dict[str, list[Example]]


@dataclasses.dataclass(frozen=True)
class Columns:
    """A table's own names for its columns.

    In `Options`, one that is unset has its usual name, and "" says that the table has none.
    Once a table has been read, those that it lacks are unset.
    """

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
        images: a folder of pictures for a tower. Unset, a table's paths start at the table.
        extractor: the tower's Hub id or folder or, with `features`, a name for what made them.
        grid: the regions along each side of a picture, or 0 for one pooled vector.
        cache: a folder that keeps the tower's features, for the next time that they are needed.
        drop_missing: leaves out examples that lack a sentence, a readable picture or features.
        missing_labels: labels such as -1 or NA that mean "no label".
        literal_labels: takes every other label as a class, even one that looks like a mark for
            no label, a measurement or a list.
    """

    features: epath.PathLike | None = None
    images: epath.PathLike | None = None
    extractor: str | None = None
    grid: int | None = None
    cache: epath.PathLike | None = None
    drop_missing: bool = False
    columns: Columns = dataclasses.field(default_factory=Columns)
    missing_labels: tuple[str, ...] = ()
    literal_labels: bool = False


class Corpus(NamedTuple):
    """`images` is read once, and yields each image that an example needs at most once.

    `pictures` holds the file of each image that has one.
    """

    task: Task
    splits: Splits
    images: Iterable[Image]
    extractor: Extractor | None
    pictures: Mapping[str, str] = {}
    columns: Columns | None = None


def image_ids(splits: Splits) -> set[str]:
    ids = {image for split in splits.values() for example in split for image in example.images}
    return ids - {NO_IMAGE}
