"""Finding the features of the images that examples name: precomputed, or encoded from pictures."""

import collections
import dataclasses
import filecmp
import itertools
import os
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from etils import epath

from mixmatch_jax.data.dataset import ImageFeatures
from mixmatch_jax.data.detection import picture_encoder
from mixmatch_jax.data.encoders import DEFAULT_VIT
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.media.augmentation import PictureViews
from mixmatch_jax.data.media.pictures import CheckedPicture, Decoding, checked_files
from mixmatch_jax.data.readers import regions
from mixmatch_jax.data.readers.corpus import (
    Columns,
    Corpus,
    Options,
    Splits,
    image_ids,
    is_test,
    without_tests,
)
from mixmatch_jax.data.readers.regions import IdOf, plain_id, read_npz
from mixmatch_jax.data.tables.picture_cells import has_picture_suffix
from mixmatch_jax.errors import Problems, require, some_of
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.extractor import FASTER_RCNN, Extractor
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.precision import default_precision
from mixmatch_jax.task import Task

RowsByImage = Mapping[str, list[str]]
"""For each image's name, the rows that use it, as error messages call them: "line 3" or an id."""


def corpus_with_named_images(
    task: Task, splits: Splits, options: Options, cache: epath.Path, id_of: IdOf = plain_id
) -> Corpus:
    """Adds the images to a published corpus, whose examples name them without folder or suffix.

    They come from `options.features`, or from pictures anywhere under `options.images`. `id_of`
    reduces the different spellings of a name to one.
    """
    if options.images is None:
        _require_features_of_each_split(splits, options, id_of)
        found = precomputed_features(_users(splits), options, source=options.features, id_of=id_of)
        return Corpus(task, _renamed(splits, found.ids), found.images, found.extractor)
    require(options.features is None, "Give --features or --images, not both.")
    folder = folders.as_path(options.images)
    require(folder.is_dir(), f"{folder} is not a folder; check --images.")
    files = _files_by_id(folder, id_of)
    absent = {n for n in splits if files.keys().isdisjoint(map(id_of, image_ids(splits[n])))}
    splits = without_tests(splits, absent)
    users, problems = _users(splits), Problems()
    paths = {
        name: _the_picture(name, files.get(id_of(name), [folder / f"{name}.png"])) for name in users
    }
    distinct, one_frame = list(dict.fromkeys(paths.values())), Decoding(1)  # one may be a video
    checked, causes, decoding = checked_files(distinct, one_frame, choose_bits=True)
    for name, path in paths.items():
        if path in causes and not options.drop_missing:
            problems.add(f"{some_of(users[name], 20)}: {path.name}", causes[path])
    problems.require_none(folder)
    require(checked, f"{folder}: none of the pictures can be read; check the paths and --images.")
    ids = {name: checked[path][0].id for name, path in paths.items() if path in checked}
    pictures = {each.id: each for [each] in checked.values()}
    corpus = encoded_corpus(task, _renamed(splits, ids), pictures, options, cache)
    if decoding.bits or any(each.location != str(path) for path, [each] in checked.items()):
        # A model learns how its files were read from the columns, which get their usual names.
        columns = Columns("sentence", ("image",), frames=decoding.frames, bits=decoding.bits)
        return corpus._replace(columns=columns)
    return corpus


def _users(splits: Splits) -> RowsByImage:
    """The ids of the examples that name each image."""
    users = collections.defaultdict(list)
    for example in itertools.chain(*splits.values()):
        for name in example.images:
            users[name].append(example.id)
    return users


def _renamed(splits: Splits, ids: Mapping[str, str]) -> Splits:
    """Gives the examples their images' ids. An unknown name stays, for the store to report."""
    return {
        name: [dataclasses.replace(e, images=tuple(ids.get(i, i) for i in e.images)) for e in split]
        for name, split in splits.items()
    }


def _require_features_of_each_split(splits: Splits, options: Options, id_of: IdOf) -> None:
    """Refuses, before the long work, a split that has no features at all.

    The files are not read to their ends here, so it is `write_store` that skips such test splits.
    """
    if not options.features or options.drop_missing:
        return
    ids = {name: set(map(id_of, image_ids(splits[name]))) for name in splits if not is_test(name)}
    absent = regions.unlisted(folders.as_path(options.features), ids, id_of)
    require(
        not absent,
        f"{options.features} has no features for any image of {' or '.join(absent)}, such as "
        f"{some_of([min(ids[name]) for name in absent])}; check the paths and add their files, "
        "or prepare with --drop_missing.",
    )


def encoded_corpus(
    task: Task,
    splits: Splits,
    pictures: Mapping[str, CheckedPicture],
    options: Options,
    cache: epath.Path,
) -> Corpus:
    """Loads the tower, for a corpus that encodes the pictures as its images are read.

    Region features are kept in `cache`, unless `options.cache` names a folder.
    """
    views, needed = PictureViews(options.views, options.change_hue), image_ids(*splits.values())
    files = {id: file for id, file in pictures.items() if id in needed}
    train_ids = image_ids(splits.get("train", []))
    require(train_ids or not views.count, "--views needs a train split, and the data has none.")
    augmented = views.of({id: file for id, file in files.items() if id in train_ids})
    name = options.extractor or DEFAULT_VIT
    precision = options.precision or default_precision()
    encoder = picture_encoder(name, options.grid, precision, options.objects)
    # Pooled vectors are small enough for the user's cache, which `fit` shares.
    vector_cache = VectorCache(options.cache or (None if encoder.num_regions == 1 else cache))
    return Corpus(
        task,
        splits,
        encoder.images({**files, **augmented}, vector_cache, quiet=True),
        encoder.extractor,
        pictures={id: file.location for id, file in files.items()},
        object_classes=encoder.object_classes,
        views=views,
    )


def _files_by_id(folder: epath.Path, id_of: IdOf) -> dict[str, list[epath.Path]]:
    files = collections.defaultdict(list)
    for parent, _, names in sorted(os.walk(folder, followlinks=True)):
        for name in sorted(names):
            files[id_of(PurePosixPath(name).stem)].append(epath.Path(parent, name))
    return files


def _the_picture(name: str, files: list[epath.Path]) -> epath.Path:
    """Chooses among the files of one name, and refuses two different pictures.

    Data sets keep captions or boxes in files named like the picture, so a file with a picture's
    suffix comes first.
    """
    *others, path = [each for each in files if has_picture_suffix(each.name)] or files[-1:]
    for other in others:
        require(
            filecmp.cmp(other, path, shallow=False),
            f"{other} and {path} are different pictures with the name {name}; remove one, or "
            "give --images a folder that holds only the corpus's own pictures.",
        )
    return path


class PrecomputedFeatures(NamedTuple):
    """Features in TSV or .npz files, which are read only as `images` is consumed.

    Attributes:
        ids: the image id of each name.
        images: yields the readable images. At its end, one UserError lists all the bad ones.
        extractor: what made the features.
    """

    ids: Mapping[str, str]
    images: Iterator[ImageFeatures]
    extractor: Extractor

    def for_model(self, model: ModelConfig) -> Mapping[str, ImageFeatures]:
        """Reads all the images, for a model that must have been trained on such features."""
        require(
            not model.extractor or model.extractor.matches(self.extractor),
            f"The model reads features from {model.extractor}, and these are from "
            f"{self.extractor}; give it features from its own extractor or, if these are, name "
            "that with --extractor.",
        )
        return _ImagesOnDisk(self.images)


class _ImagesOnDisk(Mapping[str, ImageFeatures]):
    """Images by id in a temporary file, since a large table's features may not fit in memory.

    The file has no name, so nothing is left behind however the process ends.
    """

    def __init__(self, images: Iterable[ImageFeatures]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = {}
        for image in images:
            self._offsets[image.id] = self._file.tell()
            np.save(self._file, image.features)
            np.save(self._file, image.boxes)

    def __getitem__(self, key: str) -> ImageFeatures:
        self._file.seek(self._offsets[key])
        return ImageFeatures(key, np.load(self._file), np.load(self._file))

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    def __del__(self) -> None:
        self._file.close()


def precomputed_features(
    rows_by_image: RowsByImage, options: Options, *, source: object, id_of: IdOf = plain_id
) -> PrecomputedFeatures:
    """Opens `options.features` for the named images. `source` names the data in error messages."""
    require(
        options.features,
        "The images need --features (precomputed features) or --images (a folder of pictures); "
        "give one of them.",
    )
    options.require_no_tower("precomputed features cannot be encoded again")
    path = folders.as_path(options.features or "")
    ids, problems = _feature_ids(rows_by_image, id_of), Problems()
    rows: dict[str, list[str]] = collections.defaultdict(list)
    for name, image_id in ids.items():
        rows[image_id] += rows_by_image[name]
    if files := regions.npz_files(path):
        # The files do not say what made them. Without --extractor, their folder identifies them.
        images, unnamed = _npz_images(files, rows, problems, id_of), str(path)
    else:
        images = regions.read_images(regions.feature_files(path), rows, problems, id_of)
        unnamed = FASTER_RCNN.name

    def checked() -> Iterator[ImageFeatures]:
        yield from images
        problems.require_none(source)

    return PrecomputedFeatures(ids, checked(), Extractor(options.extractor or unnamed))


def _feature_ids(names: Iterable[str], id_of: IdOf) -> dict[str, str]:
    """Maps names to feature ids, photos/a.jpg to a. Refuses two names that would share an id."""
    ids, first_names = {}, dict[str, str]()
    for name in names:
        ids[name] = image_id = id_of(name)
        first = first_names.setdefault(image_id, name)
        require(
            unicodedata.normalize("NFC", first) == unicodedata.normalize("NFC", name),
            f"{first} and {name} would both get the features of {image_id}; rename one.",
        )
    return ids


def _npz_images(
    paths: list[epath.Path], rows: RowsByImage, problems: Problems, id_of: IdOf
) -> Iterator[ImageFeatures]:
    files: dict[str, epath.Path] = {}
    for path in paths:
        first = files.setdefault(id_of(path.stem), path)
        require(first == path, f"{first} and {path} are features of one image; remove one.")
    for image_id, places in rows.items():
        if image_id in files:
            with problems.noting(f"{some_of(places, 20)}: {files[image_id].name}"):
                yield read_npz(image_id, files[image_id])
