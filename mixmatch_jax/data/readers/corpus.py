"""A reader's input and output: the `Options` that it is given, and the `Corpus` that it returns."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from mixmatch_jax.data.augmentation import PictureViews
from mixmatch_jax.data.dataset import NO_IMAGE, Example, Image
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.task import Task

MAX_VIEWS = 64
MAX_FRAMES = 64

Splits = dict[str, list[Example]]


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of a table's columns, either as the user gave them or as they were found.

    As given in `Options`, an unset field means the column's usual name, and "" means that there is
    no such column. As found in a table, an unset field means that there is none. Stores and models
    record what was found.

    Attributes:
        frames: set only once a table with videos has been read, to the frames taken from each.
        bits: set only once a table with 16-bit pictures has been read, to their shared scale.
    """

    sentence: str | None = None
    images: tuple[str, ...] = ()
    label: str | None = None
    id: str | None = None
    group: str | None = None
    split: str | None = None
    frames: int | None = None
    bits: int | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """Settings for reading a table or corpus. Each has the name of its command-line flag.

    Attributes:
        features: precomputed features: a TSV file, its zip, or a folder of those or of .npz files.
        images: the folder of the pictures. Unset, a table's paths are relative to its own folder.
        extractor: the Hub id or folder of a picture tower or detector. With `features`, it is only
            a name to record for whatever computed them.
        grid: the number of regions along each side of a picture, or 0 for one pooled vector.
        cache: a folder that keeps the extractor's features for later commands.
        drop_missing: leaves out examples that lack a sentence, a readable picture or features.
        columns: the names of a table's columns, where they are not the usual ones.
        missing_labels: labels such as -1 or NA that mark a row as unlabelled.
        literal_labels: takes every other label as a class, even one that looks like a missing
            value, a measurement or a list.
        label_separator: allows several labels per row, separated by this text.
        soft_labels: reads a cell's labels as several annotators' answers, scored as in VQA.
        objects: how many of a detector's most confident objects to keep.
        classes: a file that lists VQA's answers, in the order of a model's outputs.
        frames: how many frames to take from each video. Unset, it is the number that the model was
            trained with, or else 8.
        views: how many weak and how many strong augmented views of each training picture to store.
        change_hue: lets the strong views change hues, for labels that do not depend on colour.
        precision: the number type that the extractor computes in. With float32, a store made on one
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
        require(self.views or not self.change_hue, "--change_hue needs --views; add that flag.")
        require(
            self.frames is None or 1 <= self.frames <= MAX_FRAMES,
            f"--frames is {self.frames}; use 1 to {MAX_FRAMES}.",
        )

    def prediction_cache(self) -> VectorCache:
        """Without `cache`, the user's own is read but not added to, as rows seldom come twice."""
        return VectorCache(self.cache, read_only=self.cache is None)

    def require_no_tower(self, reason: str) -> None:
        """Refuses the settings for encoding pictures, when `reason` says why none is encoded."""
        for name in ("grid", "objects", "views", "precision", "frames"):
            require(
                getattr(self, name) == getattr(Options, name),
                f"--{name} is for pictures, and {reason}; leave it out.",
            )


SETTINGS = (
    *("images", "cache", "drop_missing", "frames"),
    *("missing_labels", "literal_labels", "label_separator", "soft_labels"),
)
"""The keyword arguments of `table_options`, besides those that name columns."""


def table_options(
    *,
    sentence_column: str | None = None,
    image_column: str | list[str] | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    **others: Any,
) -> Options:
    """The `Options` for reading a table, from keyword arguments that are named like the flags."""
    images = [image_column] if isinstance(image_column, str) else image_column
    columns = Columns(
        sentence_column,
        () if images is None else tuple(images or [""]),
        label_column,
        id_column,
        group_column,
        split_column,
    )
    unknown = others.keys() - SETTINGS
    require(not unknown, f"There is no setting {some_of(unknown)}; check its spelling.")
    marks = others.pop("missing_labels", ())
    marks = [marks] if isinstance(marks, str | int) else marks
    return Options(columns=columns, missing_labels=tuple(map(str, marks)), **others)


class Corpus(NamedTuple):
    """What a reader returns, ready to be written as a store.

    Attributes:
        images: a stream that can be read once. It yields each image that an example needs at most
            once, and does the encoding as it is read.
        extractor: what made the features, or None for text only.
        pictures: the path of each image that came from a picture or video file.
        columns: for a table, the names of its columns.
        object_classes: the names of the regions' object classes, if they have names.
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
