"""Region features on disk: a TFDS data set of ArrayRecord files, with one record per image."""

import contextlib
import functools
import io
import itertools
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from etils import epath
from etils.epath import gpath, stat_utils
from jaxtyping import Int
from tensorflow_datasets.proto import tf_example_pb2

from mixmatch_jax.data.dataset import BLANK_ROW, NO_CLASS, ImageFeatures, Regions
from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime import folders

# TFDS holds a whole shard in memory while it writes it. At 36 × 2,048 features, this is 150 MB.
IMAGES_PER_SHARD = 512
_SPLIT = "images"
# An open shard holds a file descriptor or, in a bucket, a client with connections of its own.
_OPEN_SHARDS_ON_DISK, _OPEN_SHARDS_IN_A_BUCKET = 512, 32
# ArrayRecord raises RuntimeError for everything, so only the message tells a damaged file from a
# failure of access or of the network.
_DAMAGE_MESSAGES = re.compile(
    r"Corrupted|Truncated|at least 64KB|out of bound|No such (file|object)|code: 404"
)


class _UncompressedWriter(tfds.core.writer.ExampleWriter):
    """Writes shards uncompressed: features barely compress, and read several times faster so."""

    def write(self, path: epath.PathLike, examples: Iterable[tuple[Any, bytes]]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            local = epath.Path(scratch, "shard")
            writer = ArrayRecordWriter(os.fspath(local), "group_size:1,uncompressed")
            for _, record in examples:
                writer.write(record)
            writer.close()
            local.copy(path)


class _ShardPath(gpath.PosixGPath):
    """A path whose `stat`, which TFDS calls for a shard's size, does not look up the file's owner.

    That look-up fails for a user id without a name, which is the usual user in a container.
    """

    def stat(self) -> stat_utils.StatResult:  # type: ignore[override]
        return stat_utils.StatResult(False, folders.size(epath.Path(os.fspath(self))), mtime=0)


class RegionFeatures(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The TFDS builder that writes a stream of at most `at_most` images.

    It is a `ShardBasedBuilder`, because `GeneratorBasedBuilder` would import TensorFlow as soon as
    the data passes 1 GiB. TFDS derives the folder's name, region_features, from this class's name.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: epath.Path, images: Iterable[ImageFeatures], at_most: int) -> None:
        self._images = enumerate(images)
        self._num_shards = math.ceil(at_most / IMAGES_PER_SHARD)
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            name: tfds.features.Tensor(shape=(), dtype=np.str_) for name in ImageFeatures._fields
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Each image's regions, as row-major little-endian bytes: features in the "
            "dtype that store.json names, float32 boxes, and int32 classes, which may be empty.",
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        # Shards are written in turn, each taking the next images from the one stream.
        limits = [IMAGES_PER_SHARD] * (self._num_shards - 1) + [None]
        return {_SPLIT: [functools.partial(self._shard, limit) for limit in limits]}

    def _shard(self, limit: int | None) -> Iterator[tuple[int, dict[str, bytes]]]:
        for row, image in itertools.islice(self._images, limit):
            record = {
                "id": image.id.encode(),
                "features": image.features.tobytes(),
                "boxes": image.boxes.astype("<f4").tobytes(),
                "classes": b"" if image.classes is None else image.classes.astype("<i4").tobytes(),
            }
            yield row, record

    def _get_filename_template(self, split_name: str) -> tfds.core.ShardedFileTemplate:
        template = super()._get_filename_template(split_name)
        return template.replace(data_dir=_ShardPath(template.data_dir))

    def _example_writer(self) -> tfds.core.writer.ExampleWriter:
        return _UncompressedWriter(self.info.file_format)


def write_images(folder: epath.Path, images: Iterable[ImageFeatures], at_most: int) -> list[str]:
    """Writes the images, and returns the shards' paths relative to `folder`.

    Features keep their dtype. `at_most` is an upper bound on the number of images, from which the
    number of shards is decided beforehand.
    """
    builder = RegionFeatures(folder, images, at_most)
    # TFDS prints that it is downloading, which it is not.
    with tempfile.TemporaryDirectory() as downloads, contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(
            download_dir=downloads,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
    shards = sorted(path for path in builder.data_path.iterdir() if ".array_record-" in path.name)
    return [os.fspath(shard.relative_to(folder)) for shard in shards]


class ImageRecords:
    """Reads images from a store's shards by row number. Safe to call from several threads.

    Images are padded to `num_regions`, and features that are stored as `dtype` come as float32.
    The first image read from a shard is checked against `digests`, which has each row's.
    `download` fetches a bucket's shards whole, in place of one request for each image.
    """

    def __init__(
        self,
        shards: list[epath.Path],
        num_regions: int,
        feature_size: int,
        digests: Sequence[str] | None = None,
        *,
        dtype: str = "float32",
        has_classes: bool = False,
        download: bool = False,
    ) -> None:
        self._shards, self._digests = shards, digests
        self._shape = num_regions, feature_size
        self._dtype, self._has_classes = dtype, has_classes
        remote = any(map(folders.is_remote, shards))
        open_shard = _open_a_download if remote and download else _open_in_place
        most_open = _OPEN_SHARDS_IN_A_BUCKET if remote else _OPEN_SHARDS_ON_DISK
        self._reader = functools.lru_cache(most_open)(open_shard)
        self._verified: set[int] = set()

    def read(self, rows: Int[np.ndarray, "*images"]) -> Regions:
        shape = *rows.shape, self._shape[0]
        regions = Regions(
            features=np.empty((*rows.shape, *self._shape), np.float32),
            boxes=np.zeros((*shape, 4), np.float32),
            mask=np.zeros(shape, bool),
            classes=np.full(shape, NO_CLASS, np.int32) if self._has_classes else None,
        )
        for index, row in np.ndenumerate(rows):
            count = 0
            if row != BLANK_ROW:
                _, features, boxes, classes = self._image(int(row))
                count = len(boxes)
                regions.features[index][:count] = features
                regions.boxes[index][:count] = boxes
                regions.mask[index][:count] = True
                if regions.classes is not None and classes is not None:
                    regions.classes[index][:count] = classes
            regions.features[index][count:] = 0
        return regions

    def _image(self, row: int) -> ImageFeatures:
        shard, index = divmod(row, IMAGES_PER_SHARD)
        path = self._shards[shard]
        try:
            image = self._parsed(self._reader(path).read([index])[0])
            # ArrayRecord's checksums catch flipped bits, but not a shard copied from another store.
            if self._digests and shard not in self._verified:
                if image.digest() != self._digests[row]:
                    raise ValueError("the features are not those that were written")
                self._verified.add(shard)
        except (RuntimeError, IndexError, ValueError) as error:
            self._reader.cache_clear()  # a reader that has failed once keeps failing
            if isinstance(error, RuntimeError) and not _DAMAGE_MESSAGES.search(str(error)):
                raise UserError(
                    f"{path} cannot be read ({error}); check your access to it, and try again."
                ) from error
            raise UserError(f"{path} is missing or damaged; run `prepare` again.") from error
        return image

    def _parsed(self, record: bytes) -> ImageFeatures:
        fields = tf_example_pb2.Example.FromString(record).features.feature
        features, boxes, classes = (
            np.frombuffer(b"".join(fields[name].bytes_list.value), dtype)
            for name, dtype in (("features", self._dtype), ("boxes", "<f4"), ("classes", "<i4"))
        )
        features = features.reshape(len(boxes) // 4, self._shape[1])
        return ImageFeatures("", features, boxes.reshape(-1, 4), classes if classes.size else None)


def _open_in_place(shard: epath.PathLike) -> ArrayRecordReader:
    return ArrayRecordReader(
        os.fspath(shard),
        options="readahead_buffer_size:0,max_parallelism:0",
        file_reader_buffer_size=32768,
    )


def _open_a_download(shard: epath.Path) -> ArrayRecordReader:
    """Opens a local copy of a remote shard. The copy is deleted along with the reader."""
    with tempfile.NamedTemporaryFile() as copy:
        shard.copy(copy.name, overwrite=True)
        return _open_in_place(copy.name)
