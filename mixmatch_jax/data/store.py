"""Prepared data: each image once, the examples by split, and a manifest that is written last."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath
from tqdm.auto import tqdm

from mixmatch_jax.data.dataset import Dataset, Example, Image, ImageSource
from mixmatch_jax.data.image_records import ImageRecords, write_images
from mixmatch_jax.data.readers.corpus import Corpus, Splits, image_ids
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders
from mixmatch_jax.tasks.task import Task

FORMAT_VERSION = 1
_MANIFEST = "store.json"
_CONTENTS = "examples.json"
_IN_MEMORY_BYTES = 128 * 2**20

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Inventory:
    """What has passed on its way to disk."""

    ids: list[str] = dataclasses.field(default_factory=list)
    num_regions: int = 0
    feature_size: int = 0

    def noting(self, images: Iterable[Image]) -> Iterator[Image]:
        for image in images:
            num_regions, feature_size = image.features.shape
            require(
                self.feature_size in (0, feature_size),
                f"{image.id} has {feature_size} features per region, and the images before it "
                f"{self.feature_size}; use whole files from one extractor.",
            )
            self.ids.append(image.id)
            self.num_regions, self.feature_size = max(self.num_regions, num_regions), feature_size
            yield image


def write_store(corpus: Corpus, folder: epath.Path, *, drop_missing: bool = False) -> Splits:
    """Fills an empty folder, and returns the examples that it now holds."""
    needed = len(image_ids(corpus.splits))
    inventory = _Inventory()
    with tqdm(corpus.images, "features", needed, unit=" images", delay=2) as images:
        shards = write_images(folder, inventory.noting(images), at_most=needed)
    splits = _with_images(corpus.splits, set(inventory.ids), drop_missing)
    rows = {name: list(map(dataclasses.asdict, split)) for name, split in splits.items()}
    contents = {"images": inventory.ids, "splits": rows, "pictures": corpus.pictures}
    folders.write_json(folder / _CONTENTS, contents, indent=None)
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": dataclasses.asdict(corpus.task),
        "extractor": dataclasses.asdict(corpus.extractor),
        "num_regions": inventory.num_regions,
        "feature_size": inventory.feature_size,
        "shards": shards,
    }
    folders.write_json(folder / _MANIFEST, manifest)
    return splits


def _with_images(splits: Splits, stored: set[str], drop_missing: bool) -> Splits:
    kept = {
        name: complete
        for name, split in splits.items()
        if (complete := [example for example in split if stored.issuperset(example.images)])
    }
    if missing := sorted(image_ids(splits) - stored):
        lost = [e.id for split in splits.values() for e in split if not stored.issuperset(e.images)]
        problem = (
            f"{len(lost):,} examples need images that have no features: {some_of(missing, 20)} "
            f"(ids {some_of(lost, 20)})"
        )
        require(kept, f"All {problem}; check the paths.")
        require(drop_missing, f"{problem}; add their files, or prepare with --drop_missing.")
        logger.warning(f"{problem}. They are dropped, so scores are not the official splits'.")
    return kept


def open_store(path: epath.PathLike) -> Dataset:
    folder = folders.as_path(path)
    folders.require_finished(folder, "prepare")
    require(
        (folder / _MANIFEST).exists(), f"{folder} is not prepared data; make it with `prepare`."
    )
    manifest = folders.read_manifest(folder / _MANIFEST, FORMAT_VERSION)
    contents = folders.read_json(folder / _CONTENTS)
    num_images, num_regions = len(contents["images"]), manifest["num_regions"]
    feature_size = manifest["feature_size"]
    shards = [folder / name for name in manifest["shards"]]
    images: ImageSource = ImageRecords(shards, num_regions, feature_size)
    if 4 * num_images * num_regions * feature_size <= _IN_MEMORY_BYTES:
        images = images.read(np.arange(num_images))  # tiny records cost more to find than to keep
    return Dataset(
        name=str(folder),
        task=Task.from_json(manifest["task"]),
        splits={
            name: [Example(**row | {"images": tuple(row["images"])}) for row in rows]
            for name, rows in contents["splits"].items()
        },
        images=images,
        image_rows={image: row for row, image in enumerate(contents["images"])},
        feature_size=feature_size,
        extractor=Extractor.from_json(manifest.get("extractor")),
        pictures=contents.get("pictures", {}),
    )
