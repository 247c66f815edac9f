"""Reading and checking precomputed region features.

They come in the two TSV layouts of bottom-up attention, or as one NumPy .npz file per image.
"""

import binascii
import codecs
import io
import itertools
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from pathlib import PurePosixPath
from typing import IO

import numpy as np
from etils import epath
from jaxtyping import Float, Int, Shaped

from mixmatch_jax import digests
from mixmatch_jax.data.dataset import MAX_REGIONS, NO_CLASS, ImageFeatures
from mixmatch_jax.errors import Problems, UserError, require, some_of
from mixmatch_jax.runtime.folders import contents, is_remote

MAX_IMAGE_BYTES = 16 * 2**20
MAX_OBJECT_CLASSES = 100_000

IdOf = Callable[[str], str]
"""Maps an image's name, as a file or a row spells it, to the id that features are matched by."""

# The indices of the width and height, by the layout's number of columns. In both layouts, the last
# three columns are the number of boxes, the boxes and the features.
_SIZE_COLUMNS = {10: (2, 1), 6: (1, 2)}
# The array names that bottom-up-attention.pytorch writes, each with our own name for it.
_ALIASES = {"x": "features", "bbox": "boxes", "image_w": "width", "image_h": "height"}
_CLIPPED_PIXELS = 2
_LARGEST_FRACTION = 2  # boxes that all stay within this are fractions of the sides, not pixels


def feature_files(path: epath.Path) -> list[epath.Path]:
    """The TSV and zip files in a folder, or `path` itself if it is a file."""
    require(path.exists(), f"{path} does not exist; check --features.")
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.iterdir()) if _is_tsv(file.name) or _is_zip(file.name)]
    require(files, f"{path} holds no .tsv, .zip or .npz file; check --features.")
    return files


def npz_files(path: epath.Path) -> list[epath.Path]:
    return [file for file in contents(path) if file.suffix == ".npz"] if path.is_dir() else []


def plain_id(name: str) -> str:
    """Strips a name's folder and picture suffix, which some tables and extractors include."""
    file = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    return re.sub(r"(?i)\.(jpe?g|png|webp|gif|bmp|tiff?|avif|npz)$", "", file)


def read_images(
    files: Sequence[epath.Path],
    wanted: Mapping[str, list[str]],
    problems: Problems,
    id_of: IdOf = plain_id,
) -> Iterator[ImageFeatures]:
    """Streams the wanted images, each once, and adds the bad ones to `problems`.

    `wanted` gives the examples that need each image. Other rows are not decoded.
    """
    seen: dict[str, tuple[int, str]] = {}
    for place, line in _lines(files):
        if (image_id := _id_in(line, id_of)) not in wanted:
            continue
        with problems.noting(f"{place} ({image_id}, for {some_of(wanted[image_id])})"):
            image = _image(image_id, line)
            checksum = digests.checksum(image.boxes.data, image.features.data)
            if image_id not in seen:
                seen[image_id] = checksum, place
                yield image
            first_checksum, first_place = seen[image_id]
            if checksum != first_checksum:
                raise ValueError(f"{first_place} gives different features for it; remove one")


def unlisted(path: epath.Path, groups: Mapping[str, Set[str]], id_of: IdOf) -> list[str]:
    """The groups of image ids of which the TSV files at `path` have not one. It decodes nothing.

    Each split usually has files of its own, so their first lines are tried before the rest. It
    knows nothing of .npz files, nor of a pipe, which can be read only once.
    """
    if npz_files(path):
        return []
    files, absent = feature_files(path), list(groups)
    if not absent or not all(is_remote(file) or os.path.isfile(file) for file in files):
        return []
    for _, line in itertools.chain(_lines(files, at_most=1), _lines(files)):
        image_id = _id_in(line, id_of)
        if not (absent := [name for name in absent if image_id not in groups[name]]):
            break
    return absent


def _id_in(line: bytes, id_of: IdOf) -> str:
    return id_of(line[: line.index(b"\t")].strip(b'" ').decode(errors="replace"))


def _image(image_id: str, line: bytes) -> ImageFeatures:
    cells = [cell.strip(b'" ') for cell in line.split(b"\t")]
    if len(cells) not in _SIZE_COLUMNS:
        raise ValueError(
            f"the row has {len(cells)} columns, not 10 or 6; the file may be cut short"
        )
    try:
        width, height, count = (float(cells[i]) for i in (*_SIZE_COLUMNS[len(cells)], -3))
    except ValueError:
        raise ValueError("its width, height or box count is not a number") from None
    boxes, features = _array(cells[-2], "boxes"), _array(cells[-1], "features")
    if count < 1 or len(boxes) != 4 * count or len(features) % count:
        raise ValueError(
            f"{len(boxes)} box values and {len(features)} feature values do not make "
            f"{count:g} regions; the file may be cut short"
        )
    regions = len(boxes) // 4
    image = checked_image(
        image_id, features.reshape(regions, -1), boxes.reshape(-1, 4), (width, height)
    )
    has_classes = len(cells) == 10 and cells[3] not in (b"", b"b''")
    return image._replace(classes=_object_classes(cells[3], regions)) if has_classes else image


def _object_classes(cell: bytes, regions: int) -> Int[np.ndarray, " regions"]:
    classes = _array(cell, "object ids", "int64")
    if len(classes) != regions or classes.min() < NO_CLASS or classes.max() >= MAX_OBJECT_CLASSES:
        raise ValueError(
            f"its object ids are not one int64 under {MAX_OBJECT_CLASSES:,} for each box; "
            "correct them, or leave their column empty"
        )
    return classes.astype(np.int32)


def _array(cell: bytes, name: str, dtype: str = "float32") -> Shaped[np.ndarray, " values"]:
    if cell.startswith(b"b'"):  # Python 3's csv module writes bytes as b'...'
        cell = cell[2:-1]
    try:
        content = binascii.a2b_base64(cell, strict_mode=True)
        return np.frombuffer(content, np.dtype(dtype).newbyteorder("<"))
    except ValueError:
        raise ValueError(
            f"its {name} are not {dtype} in base64; the file may be cut short"
        ) from None


def _lines(files: Sequence[epath.Path], at_most: int | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields each file's non-blank lines with their places, and reads zips without unpacking."""
    for path in files:
        with path.open("rb") as file:
            if not _is_zip(path.name):
                yield from itertools.islice(_numbered_lines(str(path), file), at_most)
                continue
            try:
                with zipfile.ZipFile(file) as archive:
                    for member in filter(_is_tsv, archive.namelist()):
                        with archive.open(member) as stream:
                            lines = _numbered_lines(f"{path}/{member}", stream)
                            yield from itertools.islice(lines, at_most)
            # zipfile raises RuntimeError for a password, and for a compression that it lacks.
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise UserError(
                    f"{path} cannot be unzipped ({error}); download it again, or unzip it yourself."
                ) from error


def _numbered_lines(name: str, stream: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_IMAGE_BYTES + 1), b""), 1):
        place = f"{name}, line {number}"
        require(
            len(line) <= MAX_IMAGE_BYTES,
            f"{place} is longer than {MAX_IMAGE_BYTES >> 20} MiB; expected one image per line.",
        )
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            require(
                b"\t" in line and b"\0" not in line[:100],
                f"{place} is not tab-separated UTF-8 text; expected rows of region features.",
            )
            yield place, line


def _is_tsv(name: str) -> bool:
    """Accepts a.tsv and the parts a.tsv.0 that several GPUs write, but not macOS's ._a.tsv."""
    path = PurePosixPath(name.lower())
    stem = path.stem if path.suffix[1:].isdigit() else path.name
    return stem.endswith(".tsv") and not path.name.startswith(".")


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip") and not name.startswith(".")


def read_npz(image_id: str, file: epath.Path | bytes) -> ImageFeatures:
    """Reads and checks one image's features. Raises ValueError with the cause if they are bad."""
    arrays = _arrays(file)
    if not {"features", "boxes"} <= arrays.keys():
        raise ValueError("it lacks the array `features` or `boxes`")
    features, boxes = arrays["features"], arrays["boxes"]
    if features.ndim != 2 or boxes.shape != (len(features), 4):
        raise ValueError(
            f"its features have shape {features.shape} and its boxes {boxes.shape}; "
            "expected (regions, features) and (regions, 4)"
        )
    has_size = {"width", "height"} <= arrays.keys()
    if has_size and not arrays["width"].size == arrays["height"].size == 1:
        raise ValueError("its `width` and `height` must be one number each")
    size = (arrays["width"].item(), arrays["height"].item()) if has_size else None
    return checked_image(image_id, features, boxes, size)


def _arrays(source: epath.Path | bytes) -> dict[str, np.ndarray]:
    try:
        opened = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with opened as file, np.lib.npyio.NpzFile(file) as archive:
            members = zipfile.ZipFile(file).infolist()
            if sum(member.file_size for member in members) > MAX_IMAGE_BYTES:
                raise OverflowError
            return {
                _ALIASES.get(name, name): np.ascontiguousarray(archive[name], np.float32)
                for name in archive
                if name in _ALIASES or name in _ALIASES.values()
            }
    except (OverflowError, MemoryError):
        raise ValueError(f"its arrays are larger than {MAX_IMAGE_BYTES >> 20} MiB") from None
    except (OSError, EOFError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile, zlib.error):
        raise ValueError("it is damaged, or not an .npz file of numbers") from None


def checked_image(
    image_id: str,
    features: Float[np.ndarray, "regions feature"],
    boxes: Float[np.ndarray, "regions 4"],
    size: tuple[float, float] | None,
) -> ImageFeatures:
    """Checks an image's regions, and returns them with boxes as fractions of the sides.

    `boxes` may already be fractions, or pixels of an image whose width and height are `size`. A box
    just over an edge is clipped. Raises ValueError with the cause.
    """
    if not 1 <= len(features) <= MAX_REGIONS:
        raise ValueError(f"it has {len(features)} regions, where 1 to {MAX_REGIONS} are allowed")
    if not features.size:
        raise ValueError("its features are empty")
    if not (np.isfinite(features).all() and np.isfinite(boxes).all()):
        raise ValueError("its features or boxes hold NaN or infinity")
    if (boxes <= _LARGEST_FRACTION).all():
        boxes, size = 200 * boxes, (200, 200)  # so that up to 1% over is clipped
    if size is None:
        raise ValueError("its boxes are in pixels; add its `width` and `height`")
    width, height = size
    if not all(1 <= side < 2**31 for side in size):
        raise ValueError(f"its width and height, {width:g}×{height:g}, are not an image's size")
    extent = np.array([width, height, width, height], np.float32)
    clipped = np.clip(boxes, 0, extent)
    if np.abs(clipped - boxes).max() > _CLIPPED_PIXELS:
        raise ValueError("a box lies outside its image; its width and height may be swapped")
    if (clipped[:, 2:] < clipped[:, :2]).any():
        raise ValueError("a box ends before it starts; give x1, y1, x2, y2, not width and height")
    return ImageFeatures(image_id, features, clipped / extent)
