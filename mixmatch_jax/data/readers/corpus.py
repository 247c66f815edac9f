"""What a reader is given, and what it hands to the store."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.augmentation import PictureViews
from mixmatch_jax.data.dataset import NO_IMAGE, Example, Image
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.tasks.task import Task

MAX_VIEWS = 64
MAX_FRAMES = 64

Splits = dict[str, list[Example]]


@dataclasses.dataclass(frozen=True)
class Columns:
    """A table's own names for its columns.

    In `Options`, one that is unset has its usual name, and "" says that the table has none.
    Once a table has been read, those that it lacks are unset, and `frames` is how many were taken
    from each of its videos, if it had any.
    """

    sentence: str | None = None
    images: tuple[str, ...] = ()
    label: str | None = None
    id: str | None = None
    group: str | None = None
    split: str | None = None
    frames: int | None = None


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
        label_separator: what stands between the labels of a row that may have several.
        soft_labels: takes a cell's labels as several people's answers, scored as in VQA.
        objects: how many of a detector's most confident objects to keep.
        classes: a file that lists VQA's answers, in the order of a model's outputs.
        frames: how many to take from each video. Unset, as the model was trained, or else 8.
        views: how many weak and how many strong augmented views of each training picture to store.
        change_hue: lets the strong views change hues, for labels that do not depend on colour.
        precision: the number type that the tower computes in. With float32, a store made on one
            machine suits a model from another.
        store_dtype: the number type that the store keeps features in, float32 or float16.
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
    label_separator: str | None = None
    soft_labels: bool = False
    objects: int | None = None
    classes: epath.PathLike | None = None
    frames: int | None = None
    views: int = 0
    change_hue: bool = False
    precision: str = "float32"
    store_dtype: str = "float32"

    def __post_init__(self) -> None:
        require(0 <= self.views <= MAX_VIEWS, f"--views is {self.views}; use 0 to {MAX_VIEWS}.")
        require(self.views or not self.change_hue, "--change_hue needs --views.")
        require(
            self.frames is None or 1 <= self.frames <= MAX_FRAMES,
            f"--frames is {self.frames}; use 1 to {MAX_FRAMES}.",
        )

    def require_no_tower(self, reason: str) -> None:
        """Refuses the settings that only the encoding of pictures would use."""
        for name in ("grid", "objects", "views", "precision", "frames"):
            require(
                getattr(self, name) == getattr(Options, name),
                f"--{name} is for pictures, and {reason}; leave it out.",
            )


class Corpus(NamedTuple):
    """`images` is read once, and yields each image that an example needs at most once.

    Attributes:
        pictures: the file of each image that has one.
        object_classes: the names of the classes that regions have, if those have names.
        views: the augmented views of the train split's pictures, which `images` also yields.
    """

    task: Task
    splits: Splits
    images: Iterable[Image]
    extractor: Extractor | None
    pictures: Mapping[str, str] = {}
    columns: Columns | None = None
    object_classes: Sequence[str] = ()
    views: PictureViews = PictureViews()


def image_ids(splits: Splits) -> set[str]:
    ids = {image for split in splits.values() for example in split for image in example.images}
    return ids - {NO_IMAGE}
