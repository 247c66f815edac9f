"""The store: a folder of prepared data, with each image's features once and the examples by split.

The manifest is written last, so a folder that has one is complete.
"""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from tqdm.auto import tqdm

from mixmatch_jax import migrations
from mixmatch_jax.data.dataset import (
    BLANK_ROW,
    NO_CLASS,
    NO_IMAGE,
    Dataset,
    Example,
    ImageFeatures,
    ImageSource,
    read_digests,
)
from mixmatch_jax.data.features.records import ImageRecords, write_images
from mixmatch_jax.data.media.augmentation import PictureViews
from mixmatch_jax.data.readers.corpus import DTYPES, Corpus, Splits, image_ids, without_tests
from mixmatch_jax.digests import checksum
from mixmatch_jax.errors import UserError, require, some_of
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders, staging
from mixmatch_jax.task import Task

_MANIFEST = "store.json"
_CONTENTS = "examples.json"
_IN_MEMORY_BYTES = 2**30

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _WrittenImages:
    """What the manifest needs to know about the images, collected as they stream to disk."""

    ids: list[str] = dataclasses.field(default_factory=list)
    digests: list[str] = dataclasses.field(default_factory=list)
    num_regions: int = 0
    feature_size: int = 0
    highest_class: int = NO_CLASS

    def record(self, images: Iterable[ImageFeatures]) -> Iterator[ImageFeatures]:
        """Passes the images through, recording each one and checking its feature size."""
        for image in images:
            num_regions, feature_size = image.features.shape
            require(
                self.feature_size in (0, feature_size),
                f"{image.id} has {feature_size} features per region, and the images before it "
                f"{self.feature_size}; use whole files from one extractor.",
            )
            self.ids.append(image.id)
            self.digests.append(image.digest())
            self.num_regions, self.feature_size = max(self.num_regions, num_regions), feature_size
            if image.classes is not None:
                self.highest_class = int(image.classes.max(initial=self.highest_class))
            yield image

    def object_classes(self, names: Sequence[str]) -> list[str]:
        """The object classes to store. Without `names`, each is called by its number."""
        if self.highest_class == NO_CLASS:
            return []
        require(
            not names or self.highest_class < len(names),
            f"A region has object class {self.highest_class}, but only {len(names):,} classes have "
            "names; use the names that belong to these features.",
        )
        return list(names or map(str, range(self.highest_class + 1)))


def _rounded(image: ImageFeatures, dtype: str) -> ImageFeatures:
    """Casts the features to `dtype`. Refuses values that would overflow or vanish in float16."""
    if dtype == "float16":
        largest, limits = float(np.abs(image.features).max(initial=0)), np.finfo(np.float16)
        require(
            largest == 0 or float(limits.smallest_normal) <= largest <= float(limits.max),
            f"The features of {image.id} reach a magnitude of {largest:g}, and float16 holds "
            f"{limits.smallest_normal:g} to {limits.max:g}; prepare with --store_dtype=float32.",
        )
    return image._replace(features=image.features.astype(dtype, copy=False))


def write_store(
    corpus: Corpus, folder: epath.Path, *, drop_missing: bool = False, dtype: str = "float32"
) -> Splits:
    """Writes a corpus into an empty folder, and returns the examples that were stored.

    Examples whose images have no features are an error, unless `drop_missing` leaves them out.
    A test split that has none at all is skipped.
    `dtype` is the number type to store the features in.
    """
    require(dtype in DTYPES, f"--store_dtype is {dtype!r}; choose from {', '.join(DTYPES)}.")
    written, shards = _WrittenImages(), []
    train_images = image_ids(corpus.splits.get("train", []))
    num_views = 2 * corpus.views.count * len(train_images)  # as many weak ones as strong ones
    if needed := len(image_ids(*corpus.splits.values())) + num_views:
        with tqdm(corpus.images, "features", needed, unit=" images", delay=2) as images:
            rounded = (_rounded(image, dtype) for image in images)
            shards = write_images(folder, written.record(rounded), at_most=needed)
    splits = _without_missing_images(corpus.splits, {NO_IMAGE, *written.ids}, drop_missing)
    contents = {
        "images": written.ids,
        "digests": written.digests,
        "splits": {name: list(map(dataclasses.asdict, split)) for name, split in splits.items()},
        "pictures": corpus.pictures,
        "object_classes": written.object_classes(corpus.object_classes),
        "views": dataclasses.asdict(corpus.views),
    }
    folders.write_json(folder / _CONTENTS, contents, indent=None)
    manifest = {
        **migrations.header("store"),
        "task": dataclasses.asdict(corpus.task),
        "extractor": corpus.extractor and dataclasses.asdict(corpus.extractor),
        "columns": corpus.columns and dataclasses.asdict(corpus.columns),
        "num_regions": written.num_regions,
        "feature_size": written.feature_size,
        "dtype": dtype,
        "shards": shards,
    }
    manifest["checksum"] = _checksum(manifest, folder)
    folders.write_json(folder / _MANIFEST, manifest)
    return splits


def _checksum(manifest: Mapping[str, Any], folder: epath.Path) -> int:
    """A checksum of the examples' file, and of the class names that their labels index."""
    return checksum("\n".join(manifest["task"]["classes"]), (folder / _CONTENTS).read_bytes())


def _without_missing_images(splits: Splits, stored: set[str], drop_missing: bool) -> Splits:
    absent = {name for name in splits if (ids := image_ids(splits[name])) and not ids & stored}
    splits = without_tests(splits, absent)
    kept = {
        name: complete
        for name, split in splits.items()
        if (complete := [example for example in split if stored.issuperset(example.images)])
    }
    if missing := sorted(image_ids(*splits.values()) - stored):
        lost = [e.id for split in splits.values() for e in split if not stored.issuperset(e.images)]
        problem = (
            f"{len(lost):,} examples need images that have no features: {some_of(missing, 20)} "
            f"(ids {some_of(lost, 20)})"
        )
        require(kept, f"All {problem}; check the paths.")
        require(drop_missing, f"{problem}; add their files, or prepare with --drop_missing.")
        logger.warning(f"{problem}. They are dropped, so scores will not cover the whole splits.")
    return kept


def open_store(path: epath.PathLike) -> Dataset:
    """Opens a folder that `prepare` wrote. Refuses one that is unfinished, damaged or edited."""
    folder = folders.as_path(path)
    staging.require_finished(folder, "`prepare`")
    require(
        (folder / _MANIFEST).exists(), f"{folder} is not prepared data; make it with `prepare`."
    )
    manifest = folders.read_manifest(folder / _MANIFEST, "store")
    damaged = f"{folder} is damaged, or was edited; restore it, or run `prepare` again."
    try:
        require(manifest["checksum"] in (None, _checksum(manifest, folder)), damaged)
        contents = migrations.store_contents(folders.read_json(folder / _CONTENTS))
        return _dataset(folder, manifest, contents)
    except (FileNotFoundError, KeyError, TypeError) as error:
        raise UserError(damaged) from error


def _dataset(folder: epath.Path, manifest: dict[str, Any], contents: dict[str, Any]) -> Dataset:
    ids, num_regions = contents["images"], manifest["num_regions"]
    feature_size, digests = manifest["feature_size"], contents["digests"]
    dtype, object_classes = manifest["dtype"], contents["object_classes"]
    splits = {name: list(map(_example, rows)) for name, rows in contents["splits"].items()}
    image_rows = {image: row for row, image in enumerate(ids)}
    if any(NO_IMAGE in each.images for split in splits.values() for each in split):
        image_rows[NO_IMAGE] = BLANK_ROW
    shards = [folder / name for name in manifest["shards"]]
    in_memory = 4 * len(ids) * num_regions * feature_size <= _IN_MEMORY_BYTES
    images: ImageSource = ImageRecords(
        shards,
        num_regions,
        feature_size,
        digests,
        dtype=dtype,
        has_classes=bool(object_classes),
        download=in_memory,
    )
    if in_memory:  # indexing an array is much faster than reading a record for each image
        images = images.read(np.array(list(image_rows.values()), int))

    @functools.cache
    def image_digests() -> Mapping[str, str]:
        if digests is not None:
            return dict(zip(ids, digests, strict=True))
        if in_memory:
            return read_digests(images, image_rows)
        return migrations.kept_digests(
            folder, lambda: read_digests(images, image_rows), folders.read_json, folders.write_json
        )

    return Dataset(
        name=str(folder),
        task=Task.from_json(manifest["task"]),
        splits=splits,
        images=images,
        image_rows=image_rows,
        feature_size=feature_size,
        extractor=Extractor.from_json(manifest["extractor"]),
        pictures=contents["pictures"],
        columns=manifest["columns"],
        image_digests=image_digests,
        object_classes=tuple(object_classes),
        views=PictureViews(**contents["views"]),
        stored_dtype=dtype,
    )


def _example(row: dict[str, Any]) -> Example:
    """Restores an example from JSON, which has turned its tuples into lists."""
    label = tuple(map(tuple, row["label"])) if isinstance(row["label"], list) else row["label"]
    fields: dict[str, Any] = row | {"images": tuple(row["images"]), "label": label}
    return Example(**fields)
