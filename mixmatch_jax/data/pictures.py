"""Image files, as a viewer shows them."""

import hashlib
import io
import struct
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from etils import epath
from jaxtyping import Shaped
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from mixmatch_jax.data.prefetch import prefetch
from mixmatch_jax.errors import Problems, UserError, some_of
from mixmatch_jax.runtime import folders

MAX_PIXELS = 80_000_000
MAX_BYTES = 100 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")


Picture: TypeAlias = epath.PathLike | bytes | Image.Image
"""A file's path, its content, or an open picture."""


def open_picture(picture: Picture) -> Image.Image:
    """Upright, in RGB, on white where it is transparent. Raises ValueError with the cause."""
    if isinstance(picture, bytes | Image.Image):
        return _decoded(picture)
    return _decoded(_content(folders.as_path(picture)))


def open_stored(id: str, place: str) -> Image.Image:
    """An entry of `Dataset.pictures`. Refuses a file that has changed since, or is gone."""
    try:
        if content_digest(content := _content(folders.as_path(place))) != id:
            raise ValueError("the file has changed since it was first read")
        return _decoded(content)
    except ValueError as error:
        raise UserError(
            f"{place} cannot be used: {error}; restore it, or run `prepare` again."
        ) from error


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def picture_digests(
    places: Mapping[epath.Path, list[str]], problems: Problems
) -> dict[epath.Path, str]:
    """A hash of each file that can be read. The others become problems of their places."""
    digests, causes = checked_files(list(places))
    for path, cause in causes.items():
        problems.add(f"{some_of(places[path], 20)}: {path.name}", cause)
    return digests


def checked_files(
    paths: Sequence[epath.Path], known_good: Callable[[str], bool] = lambda digest: False
) -> tuple[dict[epath.Path, str], dict[epath.Path, str]]:
    """The hash of each readable picture, and what is wrong with each of the others.

    A file is decoded to check it, unless its hash is `known_good`.
    """

    def digest(index: int) -> str | ValueError:
        try:
            content = _content(paths[index])
            if not known_good(found := content_digest(content)):
                _decoded(content)
        except ValueError as error:
            return ValueError(str(error))  # without the traceback, which holds the file's bytes
        return found

    digests, causes = dict[epath.Path, str](), dict[epath.Path, str]()
    results = prefetch(digest, range(len(paths)))
    bar = tqdm(results, "check", len(paths), unit=" images", delay=2)
    for path, result in zip(paths, bar, strict=True):
        (digests if isinstance(result, str) else causes)[path] = str(result)
    return digests, causes


def _content(path: epath.Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ValueError(f"there is no such file in {path.parent}") from None
    except OSError as error:
        raise ValueError(f"the file cannot be read ({error.strerror})") from None


def _decoded(content: bytes | Image.Image) -> Image.Image:
    too_large = ValueError(f"the image has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        opened = _opened(content) if isinstance(content, bytes) else content
        if opened.width * opened.height > MAX_PIXELS:
            raise too_large
        if not opened.width * opened.height:
            raise ValueError("the image has no pixels")
        deep_color = opened.mode.startswith("RGB") and ";16" in str(getattr(opened, "tile", ""))
        picture = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, RuntimeError, TypeError, struct.error):
        raise ValueError(f"the file is damaged, or not one of {', '.join(_FORMATS)}") from None
    if deep_color and np.asarray(picture)[..., :3].max() < 16:  # Pillow keeps only the high bytes
        raise ValueError("its 16-bit colours use only their lower 12 bits; save it with 8 bits")
    if picture.mode == "F" or picture.mode.startswith("I"):
        picture = _eight_bits(np.asarray(picture))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _opened(content: bytes) -> Image.Image:
    if len(content) > MAX_BYTES:
        raise ValueError(f"the file is larger than {MAX_BYTES >> 20} MiB; scale it down")
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(content), formats=_FORMATS)


def _eight_bits(levels: Shaped[np.ndarray, "height width"]) -> Image.Image:
    """Scanners put 10, 12 or 14 bits in a 16-bit file, which does not say how many it holds."""
    if levels.dtype.kind == "f" or levels.min() < 0 or levels.max() >= 2**16:
        raise ValueError("its signed or 32-bit values have no fixed range; save it with 8 bits")
    depth = next(bits for bits in (8, 10, 12, 14, 16) if levels.max() < 2**bits)
    return Image.fromarray((levels >> (depth - 8)).astype(np.uint8))
