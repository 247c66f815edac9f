"""A corpus as everything after the readers sees it."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from mixmatch_jax.data.augmentation import PictureViews
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.tasks.task import Label, Task

NO_IMAGE = ""
"""The id in the place of a picture that a row lacks."""
BLANK_ROW = -1
"""The row of `NO_IMAGE` in a store's images. All of its regions are masked."""
NO_CLASS = -1
"""The object class of a region that has none, or is padding."""

_IMAGES_AT_ONCE = 256


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """A sentence about some images.

    Attributes:
        images: the ids of its images, in order.
        label: an index into the task's classes, or pairs of an index and a score. None if unknown.
        group: examples that share sentences or images. A label split never divides a group.
        statement: examples of one written sentence, which consistency scores together.
    """

    id: str
    sentence: str
    images: tuple[str, ...]
    label: Label | None
    group: str
    statement: str


class Image(NamedTuple):
    """Boxes are x1, y1, x2, y2 as shares of the width and height.

    `classes` says what kind of object each region shows, as an index into `object_classes`.
    """

    id: str
    features: Float[np.ndarray, "regions feature"]
    boxes: Float[np.ndarray, "regions 4"]
    classes: Int[np.ndarray, " regions"] | None = None

    def digest(self) -> str:
        """Of the features, the boxes and any classes."""
        content = hashlib.sha256()
        for array in (self.features, self.boxes):
            content.update(np.ascontiguousarray(array, "<f4").data)
        if self.classes is not None and (self.classes != NO_CLASS).any():
            content.update(np.ascontiguousarray(self.classes, "<i4").data)
        return content.hexdigest()[:16]


class Regions(NamedTuple):
    """Images padded to one number of regions. `classes` is None where the data has none."""

    features: Float[np.ndarray, "*images regions feature"]
    boxes: Float[np.ndarray, "*images regions 4"]
    mask: Bool[np.ndarray, "*images regions"]
    classes: Int[np.ndarray, "*images regions"] | None = None

    def read(self, rows: Int[np.ndarray, "*images"]) -> "Regions":
        classes = None if self.classes is None else self.classes[rows]
        return Regions(self.features[rows], self.boxes[rows], self.mask[rows], classes)


class ImageSource(Protocol):
    def read(self, rows: Int[np.ndarray, "*images"]) -> Regions: ...


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples by split, with the features of their images.

    Attributes:
        image_rows: where in `images` each image id is, and each id of a view.
        pictures: the file of each image that had one.
        columns: the names of a table's columns, as the fields of `Columns`.
        image_digests: gives each image's `Image.digest`, where that is quicker than reading it.
        object_classes: the names of the kinds of object that regions show, if the data has them.
        views: which augmented copies of the train split's pictures `images` holds.
        stored_dtype: the number type that the features were rounded to. They are read as float32.
    """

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
    image_digests: Callable[[], Mapping[str, str]] | None = None
    object_classes: tuple[str, ...] = ()
    views: PictureViews = dataclasses.field(default_factory=PictureViews)
    stored_dtype: str = "float32"

    def split(self, name: str) -> Sequence[Example]:
        require(
            name in self.splits,
            f"{self.name} has no split {name!r}; it has {', '.join(self.splits)}.",
        )
        return self.splits[name]

    def fingerprint(self) -> dict[str, Any]:
        """Equal for equal data, wherever its files are. `changes` puts a difference into words."""
        images, classes = self._image_identities(), self.task.classes
        # Left out where the data has none, so that runs recorded without them still resume.
        optional = {
            "kind": self.task.kind != "single" and self.task.kind,
            "object_classes": self.object_classes and _digest(self.object_classes),
            "views": self.views.count and self._views_digest(images),
            "stored_dtype": self.stored_dtype != "float32" and self.stored_dtype,
        }
        return {name: value for name, value in optional.items() if value} | {
            "classes": _digest(classes),
            "images_per_row": _digest([self.task.num_images, self.task.ordered]),
            "origin": _origin(self.extractor),
            "splits": {
                name: {
                    "size": len(split),
                    "rows": _digest([(e.id, e.sentence) for e in split]),
                    "groups": _digest([(e.group, e.statement) for e in split]),
                    "labels": _digest([_named(e.label, classes) for e in split]),
                    "pictures": _digest([[images.get(id) for id in e.images] for e in split]),
                }
                for name, split in self.splits.items()
            },
        }

    def _views_digest(self, images: Mapping[str, str]) -> str:
        originals = {id for split in self.splits.values() for e in split for id in e.images}
        views = [images[id] for id in sorted(images.keys() - originals)]
        return _digest([dataclasses.astuple(self.views), views])

    def _image_identities(self) -> Mapping[str, str]:
        if self.extractor and self.extractor.is_tower:
            # An id is the hash of a picture's file. With the tower, that decides the features,
            # whose own last bits differ between machines.
            return {id: id for id in self.image_rows}
        if self.image_digests:
            return self.image_digests()
        return read_digests(self.images, self.image_rows)


def read_digests(images: ImageSource, image_rows: Mapping[str, int]) -> dict[str, str]:
    ids = [id for id in image_rows if id != NO_IMAGE]
    digests = {}
    for start in range(0, len(ids), _IMAGES_AT_ONCE):
        some = ids[start : start + _IMAGES_AT_ONCE]
        regions = images.read(np.array([image_rows[id] for id in some]))
        for place, (id, mask) in enumerate(zip(some, regions.mask, strict=True)):
            classes = None if regions.classes is None else regions.classes[place, mask]
            image = Image(id, regions.features[place, mask], regions.boxes[place, mask], classes)
            digests[id] = image.digest()
    return digests


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """What differs between two fingerprints, such as "the labels of dev changed"."""
    parts = {
        "classes": "the classes",
        "kind": "the kind of label",
        "images_per_row": "the number of images per row",
        "object_classes": "the regions' object classes",
        "views": "the pictures' augmented views",
        "stored_dtype": "the features' number type",
    }
    found = [f"{words} changed" for part, words in parts.items() if old.get(part) != new.get(part)]
    if old["origin"] != new["origin"]:
        found.append(f"the features' extractor changed from {old['origin']} to {new['origin']}")
    for name in {**old["splits"], **new["splits"]}:
        found += _split_changes(name, old["splits"].get(name), new["splits"].get(name))
    return found


def _split_changes(
    name: str, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None
) -> Iterator[str]:
    if not old or not new:
        yield f"the split {name} {'is new' if new else 'is gone'}"
    elif old["size"] != new["size"]:
        yield f"the rows of {name} changed in number from {old['size']:,} to {new['size']:,}"
    else:
        parts = {
            "rows": "rows (ids, sentences or order)",
            "groups": "groups",
            "labels": "labels",
            "pictures": "pictures or features",
        }
        for part, words in parts.items():
            if old[part] != new[part]:
                yield f"the {words} of {name} changed"


def _named(label: Label | None, classes: Sequence[str]) -> Any:
    if isinstance(label, tuple):
        return [(classes[index], float(score)) for index, score in label]
    return label is not None and classes[label]


def _origin(extractor: Extractor | None) -> str:
    """Without the name of a tower or a folder, since either may move."""
    if extractor is None:
        return "none"
    if extractor.is_tower:
        described = str(dataclasses.replace(extractor, name="")).removeprefix("''")
        return f"a tower in {extractor.precision}{described}"
    is_folder = os.path.isabs(extractor.name) or "://" in extractor.name
    return "a folder of .npz files" if is_folder else str(extractor)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
