"""Decoding pictures and animations with Pillow, so that they look as in a viewer.

Times are in microseconds. A bad file raises ValueError with the cause.
"""

import contextlib
import io
import itertools
import re
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import ExifTags, Image, ImageFilter

from mixmatch_jax.data.media import videos

MAX_PIXELS = 80_000_000
MAX_BYTES = 100 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # a TIFF's or a JPEG's further images are not
_HEIC = re.compile(rb"(?s)....ftyp(he[iv].|m[is]f1(?!.{4,20}avi[fs]))")
WHITE, _GREY, _BLACK = 255, 128, 0
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(
    content: bytes | Image.Image,
    time: int | None = None,
    bits: int | None = None,
    backdrop: int | None = None,
    *,
    at_least: int | None = None,
) -> Image.Image:
    """Upright RGB. `bits` and `backdrop` are chosen if unset, and a frame's backdrop always is.

    With `at_least`, a JPEG file may be decoded at a smaller size whose sides are still that long.
    """
    with opening(content, at_least) as opened:
        if time is not None and not any(end > time for end in _frame_ends(opened)):
            raise ValueError("the animation has no frame at that time")
        picture = upright(opened)
    if is_deep(picture):
        levels = np.asarray(picture) >> ((bits or depth(picture)) - 8)
        picture = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        level = backdrop_for(picture) if backdrop is None or time is not None else backdrop
        behind = Image.new("RGBA", picture.size, (level, level, level))
        picture = Image.alpha_composite(behind, picture.convert("RGBA"))
    return picture.convert("RGB")


def frame_times(opened: Image.Image, count: int) -> list[int]:
    """The times of the frames that show at the middle of `count` equal parts of an animation."""
    ends = list(_frame_ends(opened))
    return videos.at_middles([0, *ends[:-1]], ends[-1], count)


def frames_at(opened: Image.Image, times: Sequence[int]) -> list[Image.Image]:
    """Decodes these frames of an animation in one pass, and rewinds it."""
    spans = itertools.pairwise(itertools.chain([0], _frame_ends(opened)))
    frames = [decode(opened) for start, end in spans for time in times if start <= time < end]
    opened.seek(0)
    return frames


@contextlib.contextmanager
def opening(content: bytes | Image.Image, at_least: int | None = None) -> Iterator[Image.Image]:
    """Yields the image with only its header read. Pillow's errors become a ValueError."""
    too_large = ValueError(f"the image has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        opened = _open_header(content) if isinstance(content, bytes) else content
        if opened.width * opened.height > MAX_PIXELS:
            raise too_large
        if not opened.width * opened.height:
            raise ValueError("the image has no pixels")
        if at_least and isinstance(content, bytes) and opened.format in ("JPEG", "MPO"):
            opened.draft(None, (at_least, at_least))
        yield opened
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, RuntimeError, TypeError, EOFError, IndexError, struct.error):
        formats = ", ".join((*_FORMATS, "HEIC", *videos.FORMATS))
        raise ValueError(f"the file is damaged, or not one of {formats}") from None


def _open_header(content: bytes) -> Image.Image:
    if len(content) > MAX_BYTES:
        raise ValueError(f"the file is larger than {MAX_BYTES >> 20} MiB; scale it down")
    if _HEIC.match(content):
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise ValueError(
                "it is a HEIC picture, which needs pillow-heif; run pip install "
                "'mixmatch_jax[heic]', or save it as JPEG"
            ) from None
        return HeifImageFile(io.BytesIO(content))
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(content), formats=_FORMATS)


def upright(opened: Image.Image) -> Image.Image:
    """Decodes the pixels. `ImageOps.exif_transpose` rewrites the tags, and fails on odd ones."""
    deep_color = opened.mode.startswith("RGB") and ";16" in str(getattr(opened, "tile", ""))
    opened.load()
    if deep_color and np.asarray(opened)[..., :3].max() < 16:  # Pillow keeps only the high bytes
        raise ValueError("its 16-bit colours use only their lower 12 bits; save it with 8 bits")
    try:
        turn = _UPRIGHT.get(opened.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers too ignore tags that they cannot read
        turn = None
    if turn is None:
        return opened
    turned = opened.transpose(turn)
    # Without the tags, opening the result again does not turn it twice.
    turned.info = {key: value for key, value in turned.info.items() if key == "transparency"}
    return turned


def is_deep(picture: Image.Image) -> bool:
    return picture.mode == "F" or picture.mode.startswith("I")


def depth(picture: Image.Image) -> int:
    """Scanners put 10, 12 or 14 bits in a 16-bit file, which does not say how many it uses."""
    levels = np.asarray(picture)
    if levels.dtype.kind == "f" or levels.min() < 0 or levels.max() >= 2**16:
        raise ValueError("its signed or 32-bit values have no fixed range; save it with 8 bits")
    return next(bits for bits in (8, 10, 12, 14, 16) if levels.max() < 2**bits)


def backdrop_for(picture: Image.Image) -> int:
    """The first of white, grey and black that would not hide the picture's shapes.

    A colour hides them if it makes up over a twentieth both of their outline and of their area.
    So white within a shape does not count, and nor does a white fringe around a cut-out.
    """
    if not picture.has_transparency_data:
        return WHITE
    small = picture.convert("RGBA").reduce(1 + max(picture.size) // 256)
    colors, area = np.asarray(small, np.int16)[..., :3], np.asarray(small.getchannel("A"))
    outline = area * (np.asarray(small.getchannel("A").filter(ImageFilter.MinFilter(3))) < 224)

    def hidden(level: int) -> float:
        alike = np.abs(colors - level).max(-1) < 32
        return min(part[alike].sum() / max(1, part.sum()) for part in (area, outline))

    return min((WHITE, _GREY, _BLACK), key=lambda level: max(hidden(level), 1 / 20))


def is_animation(opened: Image.Image) -> bool:
    try:
        return opened.format in _ANIMATED_FORMATS and getattr(opened, "is_animated", False)
    except ValueError:  # a caller's GIF whose file is closed holds only the frame that was loaded
        return False


def _frame_ends(opened: Image.Image) -> Iterable[int]:
    """Steps the image through its frames, and yields when each ends, in microseconds."""
    if not is_animation(opened):
        raise ValueError(f"the file is no animation, and not one of {', '.join(videos.FORMATS)}")
    count, end = opened.n_frames, 0  # type: ignore[attr-defined]
    pixels = count * opened.width * opened.height
    if count > videos.MAX_FRAMES_IN_FILE or pixels > videos.MAX_PIXELS_FROM_A_KEY_FRAME:
        raise ValueError("the animation is too long; cut it, or save it as MP4")
    # A PNG may begin with a still, for viewers that cannot play it.
    for index in range(bool(getattr(opened, "default_image", False)), count):
        opened.seek(index)
        opened.load()
        duration = opened.info.get("duration", 0)
        end += round(1000 * (duration if duration > 10 else 100))  # as browsers play it
        yield end
