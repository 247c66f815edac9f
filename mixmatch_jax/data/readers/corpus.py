"""A reader's input and output: the `Options` that it is given, and the `Corpus` that it returns."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Annotated, Any, NamedTuple, Self

from etils import epath

from mixmatch_jax.data.dataset import NO_IMAGE, Example, ImageFeatures
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.media.augmentation import PictureViews
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime.precision import ENCODER_PRECISIONS
from mixmatch_jax.settings import AtLeast, OneOf
from mixmatch_jax.task import Task

MAX_VIEWS = 64
MAX_FRAMES = 64
DTYPES = ("float32", "float16")
# These mark the fields that are flags of each command that reads a table, or its labels too.
_INPUTS, _LABELS = "inputs", "labels"

Splits = dict[str, list[Example]]

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of a table's columns, either as the user gave them or as they were found.

    As given in `Options`, an unset field means the column's usual name, and "" means that there is
    no such column. As found in a table, an unset field means that there is none. Stores and models
    record what was found.

    Attributes:
        sentence: the column that holds the text, or several between commas. Unset, the one named
            sentence. An empty value means none.
        images: the columns that hold the paths of pictures or videos. Unset, they are image, video,
            or image0, image1 and so on. An empty value means no pictures.
        label: the column that holds the labels. Unset, the one named label. An empty value means
            none.
        id: the column that holds each row's unique id. Unset, the one named id. An empty value
            means none.
        group: the column that holds the groups, whose rows are never divided between training and
            validation. Unset, the one named group. An empty value means none.
        split: the column that holds each row's split (train, dev or test). Unset, the one named
            split. An empty value means none.
        texts: the further columns of text, after the `sentence`.
        features: the columns of numbers, categories or dates to learn from. Unset, there are none
            but those that a given model reads.
        frames: set only once a table with videos has been read, to the frames taken from each.
        bits: set only once a table with 16-bit pictures has been read, to their shared scale.
        plain: as in `Decoding`. It is set only where a model that has it has read the table.
    """

    sentence: Annotated[str | None, _INPUTS] = None
    images: Annotated[tuple[str, ...], _INPUTS] = ()
    label: Annotated[str | None, _LABELS] = None
    id: Annotated[str | None, _INPUTS] = None
    group: Annotated[str | None, _LABELS] = None
    split: Annotated[str | None, _LABELS] = None
    frames: int | None = None
    bits: int | None = None
    plain: bool = False
    texts: tuple[str, ...] = ()
    features: Annotated[tuple[str, ...], _INPUTS] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        """The inputs besides the sentence and the pictures."""
        return *self.texts, *self.features


@dataclasses.dataclass(frozen=True)
class Options:
    """Settings for reading a table or corpus. Each has the name of its command-line flag.

    Attributes:
        features: precomputed region features to use in place of pictures: a TSV file, its zip, or a
            folder of those or of .npz files.
        images: the folder that a table's picture paths are relative to. Unset, the table's folder.
        extractor: the pre-trained model that encodes the pictures: the Hub id or folder of a
            SigLIP, CLIP, DINOv2, ViT or BLIP, or of a DETR detector. Unset, a store is made with
            google/vit-base-patch16-224. With `features`, it is only a name to record for whatever
            computed them.
        grid: store each picture as a grid with this many regions along each side, or with 0 as one
            pooled vector. Unset, it is 7 for a ViT, every patch for BLIP, and 0 for the others.
        cache: a folder in which to keep the features of pictures and sentences, so that later
            commands need not encode them again. Unset, pooled vectors are read from your user cache
            folder, which fit, suggest and prepare also add to.
        drop_missing: skip the rows that lack a sentence, a readable picture or its features, or
            that cannot be used for another reason. Otherwise a row with an empty cell is kept, and
            the rest are errors.
        columns: the names of a table's columns, where they are not the usual ones.
        missing_labels: values in the label column that mark a row as unlabelled, such as -1,NA.
        literal_labels: take every label that `missing_labels` does not list as a class name, even
            if it looks like a missing value, a measurement or a list.
        label_separator: allow several labels per row, separated by this text, such as ';'. Write
            none for a row that has none of the classes. Unset, a row has one label, unless the
            model was trained with a separator.
        soft_labels: read the labels in a cell as the answers of several annotators, and score each
            answer by how many gave it, as VQA does.
        objects: with a detector as `extractor`, how many of each picture's most confident objects
            to keep. Unset, it is 36.
        classes: for VQA, a file that lists the answers to use as classes, in order. Unset, LXMERT's
            trainval_label2ans.json is used if it is in the source's folder, or else every answer
            that is the most common one for at least nine questions.
        frames: how many evenly spaced frames to take from each video. Unset, it is the number that
            the model was trained with, or else 8.
        views: also encode and store this many weakly and this many strongly augmented copies
            (views) of each training picture.
        change_hue: let the strong views shift hues too. Use it only if no label depends on colour.
        precision: the number type that the extractor computes in. auto is the fastest that suits
            the hardware and the model, and float32 is exact. Unset, it is auto on a CPU and float32
            on an accelerator.
        store_dtype: the number type to store the features in. float16 halves the store's size.
    """

    features: epath.PathLike | None = None
    images: Annotated[epath.PathLike | None, _INPUTS] = None
    extractor: str | None = None
    grid: Annotated[int | None, AtLeast(0)] = None
    cache: Annotated[epath.PathLike | None, _INPUTS] = None
    drop_missing: Annotated[bool, _INPUTS] = False
    columns: Columns = dataclasses.field(default_factory=Columns)
    missing_labels: Annotated[tuple[str, ...], _LABELS] = ()
    literal_labels: Annotated[bool, _LABELS] = False
    label_separator: Annotated[str | None, _LABELS] = None
    soft_labels: Annotated[bool, _LABELS] = False
    objects: int | None = None
    classes: epath.PathLike | None = None
    frames: Annotated[int | None, _INPUTS] = None
    views: int = 0
    change_hue: bool = False
    precision: Annotated[str | None, OneOf(ENCODER_PRECISIONS)] = None
    store_dtype: Annotated[str, OneOf(DTYPES)] = "float32"

    def __post_init__(self) -> None:
        require(0 <= self.views <= MAX_VIEWS, f"--views is {self.views}; use 0 to {MAX_VIEWS}.")
        require(self.views or not self.change_hue, "--change_hue needs --views; add that flag.")
        require(
            self.frames is None or 1 <= self.frames <= MAX_FRAMES,
            f"--frames is {self.frames}; use 1 to {MAX_FRAMES}.",
        )

    @classmethod
    def named(cls, **settings: Any) -> Self:
        """The options for keyword arguments that are named like the flags, such as `id_column`."""
        columns = {field: settings.pop(flag, None) for flag, field in COLUMNS.items()}
        images = columns.pop("images")
        images = [images] if isinstance(images, str) else images
        features = columns.pop("features")
        features = [features] if isinstance(features, str) else () if features is None else features
        if not isinstance(columns["sentence"], str | None):
            first, *others = list(columns["sentence"]) or [""]
            columns |= {"sentence": first, "texts": tuple(others)}
        columns["features"] = tuple(filter(str, features))
        marks = settings.pop("missing_labels", ())
        marks = [marks] if isinstance(marks, str | int) else marks
        return cls(
            columns=Columns(images=() if images is None else tuple(images or [""]), **columns),
            missing_labels=tuple(map(str, marks)),
            **settings,
        )

    def prediction_cache(self) -> VectorCache:
        """Without `cache`, the user's own is read but not added to, as rows seldom come twice."""
        return VectorCache(self.cache, read_only=self.cache is None)

    def require_no_tower(self, reason: str) -> None:
        """Refuses the settings for encoding pictures, when `reason` says why none is encoded."""
        for name in ("grid", "objects", "views", "precision", "frames"):
            require(
                getattr(self, name) in (getattr(Options, name), "float32"),
                f"--{name} is for pictures, and {reason}; leave it out.",
            )


def _marked(owner: type, *marks: str) -> dict[str, str]:
    """The fields with any of these marks, by the names of their flags."""

    def flag(name: str) -> str:
        of_column = "feature_columns" if name == "features" else f"{name.removesuffix('s')}_column"
        return of_column if owner is Columns else name

    return {
        flag(each.name): each.name
        for each in dataclasses.fields(owner)
        if any(mark in marks for mark in getattr(each.type, "__metadata__", ()))
    }


COLUMNS = _marked(Columns, _INPUTS, _LABELS)
"""The field of `Columns` that each flag sets, as in {"image_column": "images"}."""


def table_settings(*, labels: bool = True) -> list[str]:
    """The names of the settings for reading a table, with or without its labels."""
    marks = (_INPUTS, _LABELS) if labels else (_INPUTS,)
    return [*_marked(Columns, *marks), *_marked(Options, *marks)]


def table_options(**settings: Any) -> Options:
    """Like `Options.named`, but refuses any setting that is not for reading a table."""
    unknown = settings.keys() - table_settings()
    require(not unknown, f"There is no setting {some_of(unknown)}; check its spelling.")
    return Options.named(**settings)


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
    images: Iterable[ImageFeatures]
    extractor: Extractor | None
    pictures: Mapping[str, str] = {}
    columns: Columns | None = None
    object_classes: Sequence[str] = ()
    views: PictureViews = PictureViews()


def image_ids(*splits: Iterable[Example]) -> set[str]:
    return {image for split in splits for example in split for image in example.images} - {NO_IMAGE}


def is_test(split: str) -> bool:
    return split.startswith("test") or split == "hidden"  # NLVR's second test split


def without_tests(splits: Splits, absent: Set[str]) -> Splits:
    """Skips the test splits among `absent`, which have none of their images, unless all are so.

    Corpora publish the annotations of test splits whose pictures or features few people have.
    """
    if absent >= splits.keys():
        return splits
    skipped = [name for name in splits if name in absent and is_test(name)]
    for name in skipped:
        logger.warning(
            f"The split {name} is skipped, as none of its pictures or features are here."
        )
    return {name: split for name, split in splits.items() if name not in skipped}
