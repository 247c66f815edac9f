"""A corpus as everything after the readers sees it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.tasks.task import Task

NO_IMAGE = ""
"""The id in the place of a picture that a row lacks."""


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """A sentence about some images.

    Attributes:
        images: the ids of its images, in order.
        label: an index into the task's classes, if it is known.
        group: examples that share sentences or images. A label split never divides a group.
        statement: examples of one written sentence, which consistency scores together.
    """

    id: str
    sentence: str
    images: tuple[str, ...]
    label: int | None
    group: str
    statement: str


class Image(NamedTuple):
    """Boxes are x1, y1, x2, y2 as shares of the width and height."""

    id: str
    features: Float[np.ndarray, "regions feature"]
    boxes: Float[np.ndarray, "regions 4"]


class Regions(NamedTuple):
    """Images padded to one number of regions."""

    features: Float[np.ndarray, "*images regions feature"]
    boxes: Float[np.ndarray, "*images regions 4"]
    mask: Bool[np.ndarray, "*images regions"]

    def read(self, rows: Int[np.ndarray, "*images"]) -> "Regions":
        return Regions(self.features[rows], self.boxes[rows], self.mask[rows])


class ImageSource(Protocol):
    def read(self, rows: Int[np.ndarray, "*images"]) -> Regions: ...


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`image_rows` says where in `images` each image id is, and `pictures` which file it was."""

    name: str
    task: Task
    splits: Mapping[str, Sequence[Example]]
    images: ImageSource
    image_rows: Mapping[str, int]
    feature_size: int
    extractor: Extractor | None = None
    pictures: Mapping[str, str] = dataclasses.field(default_factory=dict)
    generated: bool = False
    columns: dict[str, Any] | None = None

    def split(self, name: str) -> Sequence[Example]:
        require(
            name in self.splits,
            f"{self.name} has no split {name!r}; it has {', '.join(self.splits)}.",
        )
        return self.splits[name]
