"""`Dataset`, the one form that every corpus has once it is read, and its fingerprint."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from mixmatch_jax import migrations
from mixmatch_jax.data.media.augmentation import PictureViews
from mixmatch_jax.digests import digest, digest_of_bytes
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.task import Label, Task

NO_IMAGE = ""
"""The image id that marks a picture which an example lacks."""
BLANK_ROW = -1
"""The row that `NO_IMAGE` has in a store. Reading it gives an image with every region masked."""
NO_CLASS = -1
"""The object class of a region that has none, or is padding."""
MAX_REGIONS = 256
"""The most regions that precomputed features or a tower's grid may give one image."""

_IMAGES_AT_ONCE = 256


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """A sentence about some images, with its label if that is known.

    Attributes:
        images: the ids of its images, in order.
        label: an index into the task's classes, or pairs of an index and a score. None if unknown.
        group: a name common to examples that share sentences or images. To prevent leaks, a group
            is never divided between train and dev, or between labelled and unlabelled.
        statement: a name common to the examples of one written sentence. NLVR's consistency score
            counts a statement as right only if all of its examples are.
    """

    id: str
    sentence: str
    images: tuple[str, ...]
    label: Label | None
    group: str
    statement: str


class ImageFeatures(NamedTuple):
    """One image as a set of regions.

    Attributes:
        features: a vector for each region.
        boxes: each region's x1, y1, x2, y2, as fractions of the image's width and height.
        classes: the kind of object in each region, as an index into `Dataset.object_classes`.
    """

    id: str
    features: Float[np.ndarray, "regions feature"]
    boxes: Float[np.ndarray, "regions 4"]
    classes: Int[np.ndarray, " regions"] | None = None

    def digest(self) -> str:
        """A hash of the features, the boxes and any object classes."""
        arrays = [np.ascontiguousarray(each, "<f4") for each in (self.features, self.boxes)]
        if self.classes is not None and (self.classes != NO_CLASS).any():
            arrays.append(np.ascontiguousarray(self.classes, "<i4"))
        return digest_of_bytes(*(each.data for each in arrays))[:16]


class Regions(NamedTuple):
    """Several images in memory, padded to one number of regions.

    `mask` is false for padding. `classes` is None where the data has no object classes.
    """

    features: Float[np.ndarray, "*images regions feature"]
    boxes: Float[np.ndarray, "*images regions 4"]
    mask: Bool[np.ndarray, "*images regions"]
    classes: Int[np.ndarray, "*images regions"] | None = None

    def read(self, rows: Int[np.ndarray, "*images"]) -> "Regions":
        classes = None if self.classes is None else self.classes[rows]
        return Regions(self.features[rows], self.boxes[rows], self.mask[rows], classes)

    def unpadded(self, ids: Iterable[str]) -> Iterator[ImageFeatures]:
        """Each row as an image of its own, under these ids."""
        for row, (id, mask) in enumerate(zip(ids, self.mask, strict=True)):
            classes = None if self.classes is None else self.classes[row, mask]
            yield ImageFeatures(id, self.features[row, mask], self.boxes[row, mask], classes)


class ImageSource(Protocol):
    """Anything that reads images by row number: `Regions` in memory, or `ImageRecords` on disk."""

    def read(self, rows: Int[np.ndarray, "*images"]) -> Regions: ...


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples by split, with the features of their images.

    Attributes:
        name: what messages call the data, usually the store's folder.
        image_rows: the row of `images` for each id of an image or of an augmented view.
        feature_size: the size of a region's vector, or 0 for data without images.
        extractor: what made the features.
        pictures: the path of each image that came from a picture or video file.
        generated: whether the examples were generated, and not read from a corpus.
        columns: for a table, the names of its columns, as the fields of `Columns`.
        image_digests: returns each image's `ImageFeatures.digest` without reading all the features.
        object_classes: the names of the kinds of object that regions show, if the data has them.
        views: which augmented views of the train split's pictures `images` also holds.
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

    def labeled(self, name: str) -> list[Example]:
        """The examples of a split that have a label. There are none if the split is absent."""
        return [example for example in self.splits.get(name, ()) if example.label is not None]

    def fingerprint(self) -> dict[str, Any]:
        """Hashes of the data's parts, which are equal for equal data wherever its files are.

        Runs and studies record them, and `changes` describes how two fingerprints differ.
        """
        images, classes = self.image_identities(), self.task.classes
        # These are left out at their defaults, so that adding one changes no fingerprint.
        optional = {
            "kind": self.task.kind != "single" and self.task.kind,
            "object_classes": self.object_classes and digest(self.object_classes),
            "views": self.views.count and self._views_digest(images),
            "stored_dtype": self.stored_dtype != "float32" and self.stored_dtype,
        }
        return {name: value for name, value in optional.items() if value} | {
            "classes": digest(classes),
            "images_per_row": digest([self.task.num_images, self.task.ordered]),
            "origin": migrations.features_origin(self.extractor),
            "splits": {
                name: {
                    "size": len(split),
                    "rows": digest([(e.id, e.sentence) for e in split]),
                    "groups": digest([(e.group, e.statement) for e in split]),
                    "labels": digest([_label_by_name(e.label, classes) for e in split]),
                    "pictures": digest([[images.get(id) for id in e.images] for e in split]),
                }
                for name, split in self.splits.items()
            },
        }

    def _views_digest(self, images: Mapping[str, str]) -> str:
        originals = {id for split in self.splits.values() for e in split for id in e.images}
        views = [images[id] for id in sorted(images.keys() - originals)]
        return digest([dataclasses.astuple(self.views), views])

    def image_identities(self) -> Mapping[str, str]:
        """Maps each image id to a hash of the image's content, to recognise it in other data."""
        if self.extractor and self.extractor.is_tower:
            # These ids are hashes of the pictures' files, which with the tower determine the
            # features. A hash of the features would not do: their last bits vary by machine.
            return {id: id for id in self.image_rows}
        if self.image_digests:
            return self.image_digests()
        return read_digests(self.images, self.image_rows)


def read_digests(images: ImageSource, image_rows: Mapping[str, int]) -> dict[str, str]:
    """Computes every image's `ImageFeatures.digest` by reading all of the features."""
    ids = [id for id in image_rows if id != NO_IMAGE]
    digests: dict[str, str] = {}
    for start in range(0, len(ids), _IMAGES_AT_ONCE):
        chunk = ids[start : start + _IMAGES_AT_ONCE]
        regions = images.read(np.array([image_rows[id] for id in chunk]))
        digests |= {image.id: image.digest() for image in regions.unpadded(chunk)}
    return digests


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Describes how two fingerprints differ, in phrases such as "the labels of dev changed"."""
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


def _label_by_name(label: Label | None, classes: Sequence[str]) -> Any:
    """The label with class names in place of indices, or False if there is none."""
    if isinstance(label, tuple):
        return [(classes[index], float(score)) for index, score in label]
    return label is not None and classes[label]
