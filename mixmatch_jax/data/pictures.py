"""Image files, as a viewer shows them."""

import hashlib
import io
import struct
import warnings
from collections.abc import Mapping

import numpy as np
from etils import epath
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from mixmatch_jax.data.prefetch import prefetch
from mixmatch_jax.errors import Problems, some_of

MAX_PIXELS = 80_000_000
MAX_BYTES = 100 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")


def open_picture(path: epath.Path) -> Image.Image:
    """Upright, in RGB, on white where it is transparent. Raises ValueError with the cause."""
    return _decoded(_content(path))


def picture_digests(
    places: Mapping[epath.Path, list[str]], problems: Problems
) -> dict[epath.Path, str]:
    """A hash of each file that can be read. The others become problems of their places."""
    paths = list(places)

    def digest(index: int) -> str | ValueError:
        try:
            _decoded(content := _content(paths[index]))
        except ValueError as error:
            return error
        return hashlib.sha256(content).hexdigest()[:32]

    digests = {}
    results = tqdm(
        prefetch(digest, range(len(paths))), "check", len(paths), unit=" images", delay=2
    )
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, str):
            digests[path] = result
        else:
            problems.add(f"{some_of(places[path], 20)}: {path.name}", result)
    return digests


def _content(path: epath.Path) -> bytes:
    try:
        if path.stat().length > MAX_BYTES:
            raise ValueError(f"the file is larger than {MAX_BYTES >> 20} MiB; scale it down")
        with path.open("rb") as file:
            return file.read(MAX_BYTES)
    except FileNotFoundError:
        raise ValueError(f"there is no such file in {path.parent}") from None
    except OSError as error:
        raise ValueError(f"the file cannot be read ({error.strerror})") from None


def _decoded(content: bytes) -> Image.Image:
    too_large = ValueError(f"the image has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(io.BytesIO(content), formats=_FORMATS)
        if opened.width * opened.height > MAX_PIXELS:
            raise too_large
        picture = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, RuntimeError, TypeError, struct.error):
        raise ValueError(f"the file is damaged, or not one of {', '.join(_FORMATS)}") from None
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no fixed range; save it with 8 or 16 bits")
    if picture.mode.startswith("I;16"):  # Pillow would clip these instead of scaling them
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")
