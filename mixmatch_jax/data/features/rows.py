"""`Rows`, which is what sources and loaders read, from a store, a table or a caller's arguments."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mixmatch_jax.data.dataset import (
    BLANK_ROW,
    NO_IMAGE,
    Dataset,
    Example,
    ImageFeatures,
    ImageSource,
    Regions,
)
from mixmatch_jax.data.media.augmentation import PictureViews
from mixmatch_jax.data.media.pictures import CheckedPicture, Picture
from mixmatch_jax.data.readers.regions import read_npz
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.extractor import has_whole_picture
from mixmatch_jax.ops import next_power_of_two
from mixmatch_jax.runtime import folders


class Features(NamedTuple):
    """The regions of some pictures, in a store or in memory.

    Attributes:
        rows: the row of `images` for each id of a picture or of one of its `views`.
        whole_picture: whether a picture's first region is its pooled vector.
        rounding: names the number types besides float32 that a store's features went through.
    """

    images: ImageSource
    rows: Mapping[str, int]
    whole_picture: bool = False
    views: PictureViews = PictureViews()
    rounding: str = ""

    @classmethod
    def in_memory(
        cls,
        images: Iterable[ImageFeatures],
        shape: tuple[int, int, int],
        whole_picture: bool = False,
    ) -> Self:
        """`shape` is the number of images, and the most regions and features of each."""
        padded = shape[0] + 1, shape[1]  # the last row stays blank
        regions = Regions(
            np.zeros((*padded, shape[2]), np.float32),
            np.zeros((*padded, 4), np.float32),
            np.zeros(padded, bool),
        )
        rows = {NO_IMAGE: BLANK_ROW}
        for row, image in enumerate(images):
            rows[image.id] = row
            for array, values in zip(regions[:3], (image.features, image.boxes, True), strict=True):
                array[row, : len(image.boxes)] = values
        return cls(regions, rows, whole_picture)

    @classmethod
    def precomputed(cls, given: Mapping[str, Any], model: ModelConfig) -> Self:
        """Features that the user has supplied, in memory or as the paths of .npz files."""
        images = [_precomputed(each, model)._replace(id=key) for key, each in given.items()]
        # Each number of regions costs a compilation.
        regions = next_power_of_two(max((len(each.boxes) for each in images), default=1))
        return cls.in_memory(images, (len(images), regions, model.feature_size))


@dataclasses.dataclass(frozen=True)
class Rows:
    """Sentences with their pictures, and no labels.

    Attributes:
        ids: what messages call each row.
        sentences: each row's sentence, or "" if it has none.
        images: each row's keys into `pictures`, with "" for a missing picture. A key from a table
            or a store is a hash of the picture, so that a cache can hold what is made of it.
        pictures: each picture that has a file or is in memory, or its precomputed features.
        features: the pictures' regions. A store has them, and `Towers.encoded` adds them.
        fields: each row's further cells, as in `Columns.fields`, if there are any.
    """

    ids: Sequence[str]
    sentences: Sequence[str]
    images: Sequence[tuple[str, ...]]
    pictures: Mapping[str, Picture | ImageFeatures]
    features: Features | None = None
    fields: Sequence[tuple[str, ...]] = ()

    @classmethod
    def of_store(cls, examples: Sequence[Example], data: Dataset) -> Self:
        files = {id: CheckedPicture(id, location) for id, location in data.pictures.items()}
        whole_picture = has_whole_picture(data.extractor)
        types = data.extractor.precision if data.extractor else "float32", data.stored_dtype
        rounding = "".join(f"-from-{each}" for each in types if each != "float32")
        features = Features(data.images, data.image_rows, whole_picture, data.views, rounding)
        return cls(*_inputs(examples), files, features)

    @classmethod
    def of_table(cls, table: Table) -> Self:
        fields = [entry.fields for entry in table.usable] if table.columns.fields else ()
        return cls(*_inputs(table.examples), table.pictures, fields=fields)

    def __len__(self) -> int:
        return len(self.sentences)

    def __getitem__(self, rows: Iterable[int]) -> Self:
        chosen = list(rows)
        columns = ("ids", "sentences", "images", *["fields"] * bool(self.fields))
        subset: dict[str, Any] = {n: [getattr(self, n)[row] for row in chosen] for n in columns}
        return dataclasses.replace(self, **subset)

    def column(self, field: int | None) -> Sequence[str]:
        """The cells of one of the `fields`, or else the sentences."""
        if field is None:
            return self.sentences
        require(
            len(self.fields) == len(self),
            "The model reads further columns than a sentence and pictures; give it a table or a "
            "DataFrame that has them.",
        )
        return [cells[field] for cells in self.fields]

    def chunks(self, size: int) -> Iterable[Self]:
        everything = range(len(self))
        return (self[everything[start : start + size]] for start in everything[::size])

    def used_pictures(self) -> dict[str, Any]:
        """The pictures that these rows refer to, which for a subset may be fewer than all."""
        keys = dict.fromkeys(key for images in self.images for key in images if key)
        return {key: self.pictures[key] for key in keys}


def _inputs(examples: Sequence[Example]) -> tuple[list[str], list[str], list[tuple[str, ...]]]:
    return [e.id for e in examples], [e.sentence for e in examples], [e.images for e in examples]


def _precomputed(image: Any, model: ModelConfig) -> ImageFeatures:
    if isinstance(image, str | os.PathLike) and os.fspath(image).endswith(".npz"):
        try:
            image = read_npz(str(image), folders.as_path(image))
        except ValueError as error:
            raise UserError(f"{image} cannot be used: {error}.") from error
    require(
        isinstance(image, ImageFeatures),
        f"The model reads precomputed features from {model.extractor or 'a detector'}, "
        "not pictures; give those with --features or, from Python, as paths of .npz files.",
    )
    require(
        image.features.shape[1] == model.feature_size,
        f"The model reads {model.feature_size} features per region, and {image.id} has "
        f"{image.features.shape[1]}; give it features from its own extractor.",
    )
    return image
