"""Opening and checking picture files and video frames, so that they look as in a viewer."""

import contextlib
import dataclasses
import functools
import io
import itertools
import logging
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, Self, TypeAlias

import numpy as np
from etils import epath
from PIL import ExifTags, Image, ImageFilter
from tqdm.auto import tqdm

from mixmatch_jax.data.media import videos
from mixmatch_jax.digests import digest_of_bytes, digest_of_file
from mixmatch_jax.errors import UserError, some_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.prefetch import prefetch

MAX_PIXELS = 80_000_000
MAX_BYTES = 100 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # a TIFF's or a JPEG's further images are not
_HEIC = re.compile(rb"(?s)....ftyp(he[iv].|m[is]f1(?!.{4,20}avi[fs]))")
_LOCATION = re.compile(r"(?s)(.*?)(?:#t=(-?[0-9]+\.[0-9]{6})|#bits=([0-9]+)|#backdrop=([0-9]+))?")
_WHITE, _GREY, _BLACK = 255, 128, 0
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How a table's files become pictures. Models and stores keep it in their `columns`.

    Attributes:
        frames: how many to take from each video or animation. Unset, `videos.DEFAULT_FRAMES`.
        bits: how many bits of a 16-bit greyscale picture span black to white. Unset, each picture
            gets the fewest that hold it.
        plain: puts every picture on white, and takes only an animation's first frame.
    """

    frames: int | None = None
    bits: int | None = None
    plain: bool = False

    @classmethod
    def recorded_in(cls, columns: Mapping[str, Any] | None) -> Self:
        """How a model or a store reads files. One without `columns` has the plain rules."""
        if not columns:
            return cls(plain=True)
        return cls(columns.get("frames"), columns.get("bits"), columns.get("plain", False))


class Rendering(NamedTuple):
    """How to get a picture from a file. At most one field differs from its default.

    Attributes:
        time: which frame of a video or an animation to take, in microseconds.
        bits: as in `Decoding`.
        backdrop: the grey level behind what is transparent.
    """

    time: int | None = None
    bits: int | None = None
    backdrop: int = _WHITE

    @property
    def fragment(self) -> str:
        """What follows the file's path in a location."""
        if self.time is not None:
            return f"#t={self.time / videos.SECOND:.6f}"
        if self.bits:
            return f"#bits={self.bits}"
        return "" if self.backdrop == _WHITE else f"#backdrop={self.backdrop}"

    def id(self, file_digest: str) -> str:
        """The picture's id, which differs from the file's hash wherever the pixels may."""
        detail = self.fragment if self.time is None else f" at {self.time}"
        return content_digest(f"{file_digest}{detail}".encode()) if detail else file_digest


def split_location(location: epath.PathLike) -> tuple[epath.Path, Rendering]:
    match = _LOCATION.fullmatch(os.fspath(location))
    assert match
    path, time, bits, backdrop = match.groups()
    return folders.as_path(path), Rendering(
        round(float(time) * videos.SECOND) if time else None,
        int(bits) if bits else None,
        int(backdrop or _WHITE),
    )


@dataclasses.dataclass(frozen=True)
class CheckedPicture:
    """A picture on disk that was found readable. Opening it fails if the file has changed since.

    Attributes:
        id: a hash of the file and of its `Rendering`.
        location: the file's path and any `Rendering.fragment`, as in clip.mp4#t=1.250000.
    """

    id: str
    location: str

    def __fspath__(self) -> str:
        return self.location

    __str__ = __fspath__


@dataclasses.dataclass(frozen=True)
class InMemory:
    """A file's content or a PIL image, with how to get a picture from it."""

    content: bytes | Image.Image = dataclasses.field(repr=False)
    rendering: Rendering

    def __str__(self) -> str:
        return "A picture"


Picture: TypeAlias = epath.PathLike | bytes | Image.Image | InMemory
"""A path or a `CheckedPicture.location`, a file's content, or a PIL image."""


def open_picture(picture: Picture) -> Image.Image:
    """Decodes a picture as upright RGB, on a backdrop that shows its shapes if it is transparent.

    Raises ValueError with the cause if it cannot be read.
    """
    if isinstance(picture, bytes | Image.Image):
        return _decode(picture, None)
    if isinstance(picture, InMemory):
        content, rendering = picture.content, picture.rendering
        if isinstance(content, bytes) and videos.format_of(content):
            return videos.frame_at(io.BytesIO(content), rendering.time or 0)
        return _decode(content, rendering)
    path, rendering = split_location(picture)
    is_checked = isinstance(picture, CheckedPicture)

    def require_unchanged(digest: Callable[[], str]) -> None:
        if isinstance(picture, CheckedPicture) and rendering.id(digest()) != picture.id:
            raise ValueError("the file has changed since it was first read")

    with _reading(path) as file:
        head = file.read(videos.HEAD_BYTES)
        if rendering.time is not None and videos.format_of(head):
            try:
                return videos.frame_at(file, rendering.time)
            finally:  # afterwards, since the file may change while it is decoded
                require_unchanged(lambda: _video_digest(path))
        content = head + file.read(MAX_BYTES)
    require_unchanged(lambda: content_digest(content))
    return _decode(content, rendering if is_checked or rendering.fragment else None)


def open_stored(id: str, location: str) -> Image.Image:
    """Opens an entry of `Dataset.pictures`. Refuses a file that is gone or has changed since."""
    try:
        return open_picture(CheckedPicture(id, location))
    except ValueError as error:
        raise UserError(
            f"{location} cannot be used: {error}; restore it, or run `prepare` again."
        ) from error


def content_digest(content: bytes) -> str:
    return digest_of_bytes(content)[:32]


def checked_files(
    paths: Sequence[epath.Path],
    decoding: Decoding,
    known_good: Callable[[str], bool] = lambda id: False,
    *,
    choose_bits: bool = False,
) -> tuple[dict[epath.Path, list[CheckedPicture]], dict[epath.Path, str], Decoding]:
    """Reads picture and video files on several threads, to find the bad ones before any long work.

    Args:
        paths: the files.
        decoding: how to read them.
        known_good: says whether a picture of this id was decoded before, and so need not be again.
        choose_bits: gives 16-bit pictures the one scale that holds them all, as for a new model.

    Returns:
        The picture or the frames of each readable file, what is wrong with each other file, and
        the decoding to record. That has `frames` only if there is a video or an animation.
    """

    def check(index: int) -> _Survey | str:
        try:
            survey = _survey_file(paths[index], decoding, known_good)
            for frame in dict.fromkeys(survey.pictures(paths[index], None)):
                if survey.has_frames and not known_good(frame.id):
                    open_picture(frame)
            return survey
        except ValueError as error:
            return str(error)  # without the traceback, which holds the file's bytes

    bar = tqdm(prefetch(check, range(len(paths))), "check", len(paths), unit=" files", delay=2)
    results = dict(zip(paths, bar, strict=True))
    surveys = {path: each for path, each in results.items() if isinstance(each, _Survey)}
    depths = {path.name: each.depth for path, each in surveys.items() if each.depth}
    bits = decoding.bits
    if choose_bits:
        bits = max((each.depth for each in surveys.values() if each.depth), default=None)
    _warn_of_misfits(depths, bits)
    has_frames = any(each.has_frames for each in surveys.values())
    frames = (decoding.frames or videos.DEFAULT_FRAMES) if has_frames else None
    return (
        {path: each.pictures(path, bits) for path, each in surveys.items()},
        {path: cause for path, cause in results.items() if isinstance(cause, str)},
        Decoding(frames, bits, decoding.plain),
    )


def pictures_of(item: Any, decoding: Decoding) -> list[Any]:
    """What a path, a file's content or a PIL image gives: one picture, or several frames.

    Anything else, such as precomputed features, is kept as it is. Raises ValueError with the cause
    if a file cannot be read.
    """
    if isinstance(item, str | os.PathLike):
        path = folders.as_path(item)
        if path.suffix == ".npz" or not path.exists():  # a location with a fragment, perhaps
            return [item]
        survey = _survey_file(path, decoding, lambda id: True)
        found: list[Any] = survey.pictures(path, decoding.bits)
    elif isinstance(item, bytes | Image.Image):
        survey = _survey(item, decoding, is_known_good=True)
        found = [InMemory(item, each) for each in survey.scaled(decoding.bits)]
        if isinstance(item, Image.Image) and survey.has_frames:  # threads cannot share its position
            spans = itertools.pairwise(itertools.chain([0], _frame_ends(item)))
            times = [each.time or 0 for each in survey.renderings]
            found = [_decode(item, None) for a, b in spans for time in times if a <= time < b]
            item.seek(0)
    else:
        return [item]
    if survey.depth:
        _warn_of_misfits({getattr(found[0], "location", "in memory"): survey.depth}, decoding.bits)
    return found


class _Survey(NamedTuple):
    """What a file holds. `depth` is the fewest bits that hold a 16-bit greyscale picture."""

    renderings: Sequence[Rendering]
    depth: int | None = None
    digest: str = ""

    @property
    def has_frames(self) -> bool:
        return self.renderings[0].time is not None

    def scaled(self, bits: int | None) -> Sequence[Rendering]:
        return [Rendering(bits=bits)] if self.depth and self.depth != bits else self.renderings

    def pictures(self, path: epath.Path, bits: int | None) -> list[CheckedPicture]:
        renderings = self.scaled(bits)
        return [CheckedPicture(r.id(self.digest), f"{path}{r.fragment}") for r in renderings]


def _survey_file(
    path: epath.Path, decoding: Decoding, known_good: Callable[[str], bool]
) -> _Survey:
    with _reading(path) as file:
        if videos.format_of(head := file.read(videos.HEAD_BYTES)):
            survey = _survey_video(file, folders.size(path), decoding)
            return survey._replace(digest=_video_digest(path))
        content = head + file.read(MAX_BYTES)
    digest = content_digest(content)
    return _survey(content, decoding, known_good(digest))._replace(digest=digest)


def _survey_video(file: IO[bytes], size: int, decoding: Decoding) -> _Survey:
    if size > videos.MAX_BYTES:
        raise ValueError(f"the video is larger than {videos.MAX_BYTES >> 30} GiB; cut or scale it")
    times = videos.frame_times(file, decoding.frames or videos.DEFAULT_FRAMES)
    return _Survey([Rendering(time) for time in times])


def _survey(content: bytes | Image.Image, decoding: Decoding, is_known_good: bool) -> _Survey:
    if isinstance(content, bytes) and videos.format_of(content):
        return _survey_video(io.BytesIO(content), len(content), decoding)
    with _opened(content) as opened:
        if not decoding.plain and _is_animation(opened):
            ends = list(_frame_ends(opened))
            count = decoding.frames or videos.DEFAULT_FRAMES
            times = videos.at_middles([0, *ends[:-1]], ends[-1], count)
            return _Survey([Rendering(time) for time in times])
        if is_known_good and not (_is_deep(opened) or opened.has_transparency_data):
            return _Survey([Rendering()])
        picture = _upright(opened)
    if _is_deep(picture):
        return _Survey([Rendering()], _depth(picture))
    return _Survey([Rendering(backdrop=_WHITE if decoding.plain else _backdrop(picture))])


def _warn_of_misfits(depths: Mapping[str, int], bits: int | None) -> None:
    if not bits:
        return
    if bright := [name for name, depth in depths.items() if depth > bits]:
        logger.warning(
            f"The model reads 16-bit pictures on a scale up to {2**bits - 1:,}, and anything "
            f"brighter as white: {some_of(bright)}. To avoid that, train it with such pictures."
        )
    if dark := [name for name, depth in depths.items() if depth <= bits - 6]:
        logger.warning(
            f"The 16-bit pictures share a scale up to {2**bits - 1:,}, on which some are nearly "
            f"black: {some_of(dark)}. If they are from another scanner, convert all to one scale."
        )


def _video_digest(path: epath.Path) -> str:
    """A hash of the file. Every frame needs it, so it is memoised until the file changes."""
    if folders.is_remote(path):
        return _digest_of_version(path, (remote := path.stat()).length, remote.mtime)
    local = os.stat(path)
    return _digest_of_version(path, local.st_ino, local.st_size, local.st_ctime_ns)


@functools.lru_cache(2**16)
def _digest_of_version(path: epath.Path, *version: object) -> str:
    """`version` is only there to be part of the memo's key."""
    with path.open("rb") as file:
        return digest_of_file(file)


@contextlib.contextmanager
def _reading(path: epath.Path) -> Iterator[IO[bytes]]:
    """Opens a file, and turns an OSError into a ValueError that words the cause for a user."""
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise ValueError(f"there is no such file in {path.parent}") from None
    except OSError as error:
        raise ValueError(f"the file cannot be read ({error.strerror})") from None


def _decode(content: bytes | Image.Image, rendering: Rendering | None) -> Image.Image:
    """Without a `rendering`, and for an animation's frame, the backdrop is chosen here."""
    time, bits, backdrop = rendering or Rendering()
    with _opened(content) as opened:
        if time is not None and not any(end > time for end in _frame_ends(opened)):
            raise ValueError("the animation has no frame at that time")
        picture = _upright(opened)
    if _is_deep(picture):
        levels = np.asarray(picture) >> ((bits or _depth(picture)) - 8)
        picture = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        level = backdrop if rendering and time is None else _backdrop(picture)
        behind = Image.new("RGBA", picture.size, (level, level, level))
        picture = Image.alpha_composite(behind, picture.convert("RGBA"))
    return picture.convert("RGB")


@contextlib.contextmanager
def _opened(content: bytes | Image.Image) -> Iterator[Image.Image]:
    """Yields the image with only its header read. Pillow's errors become a ValueError."""
    too_large = ValueError(f"the image has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        opened = _open_header(content) if isinstance(content, bytes) else content
        if opened.width * opened.height > MAX_PIXELS:
            raise too_large
        if not opened.width * opened.height:
            raise ValueError("the image has no pixels")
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


def _upright(opened: Image.Image) -> Image.Image:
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


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode == "F" or picture.mode.startswith("I")


def _depth(picture: Image.Image) -> int:
    """Scanners put 10, 12 or 14 bits in a 16-bit file, which does not say how many it uses."""
    levels = np.asarray(picture)
    if levels.dtype.kind == "f" or levels.min() < 0 or levels.max() >= 2**16:
        raise ValueError("its signed or 32-bit values have no fixed range; save it with 8 bits")
    return next(bits for bits in (8, 10, 12, 14, 16) if levels.max() < 2**bits)


def _backdrop(picture: Image.Image) -> int:
    """The first of white, grey and black that would not hide the picture's shapes.

    A colour hides them if it makes up over a twentieth both of their outline and of their area.
    So white within a shape does not count, and nor does a white fringe around a cut-out.
    """
    if not picture.has_transparency_data:
        return _WHITE
    small = picture.convert("RGBA").reduce(1 + max(picture.size) // 256)
    colors, area = np.asarray(small, np.int16)[..., :3], np.asarray(small.getchannel("A"))
    outline = area * (np.asarray(small.getchannel("A").filter(ImageFilter.MinFilter(3))) < 224)

    def hidden(level: int) -> float:
        alike = np.abs(colors - level).max(-1) < 32
        return min(part[alike].sum() / max(1, part.sum()) for part in (area, outline))

    return min((_WHITE, _GREY, _BLACK), key=lambda level: max(hidden(level), 1 / 20))


def _is_animation(opened: Image.Image) -> bool:
    try:
        return opened.format in _ANIMATED_FORMATS and getattr(opened, "is_animated", False)
    except ValueError:  # a caller's GIF whose file is closed holds only the frame that was loaded
        return False


def _frame_ends(opened: Image.Image) -> Iterable[int]:
    """Steps the image through its frames, and yields when each ends, in microseconds."""
    if not _is_animation(opened):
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
