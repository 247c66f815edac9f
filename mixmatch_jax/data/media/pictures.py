"""Which pictures a file holds, the ids and locations that name them, and opening one again."""

import contextlib
import dataclasses
import functools
import io
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, Self, TypeAlias

from etils import epath
from PIL import Image

from mixmatch_jax.data.media import stills, videos
from mixmatch_jax.digests import digest_of_bytes, digest_of_file
from mixmatch_jax.errors import some_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.prefetch import prefetch
from mixmatch_jax.runtime.progress import progress_bar

_LOCATION = re.compile(r"(?s)(.*?)(?:#t=(-?[0-9]+\.[0-9]{6})|#bits=([0-9]+)|#backdrop=([0-9]+))?")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How a table's files become pictures. Models and stores keep it in their `columns`.

    Attributes:
        frames: how many to take from each video or animation. Unset, a video gives
            `videos.DEFAULT_FRAMES`, and an animation only its first.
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

    @property
    def num_frames(self) -> int:
        return self.frames or videos.DEFAULT_FRAMES


class Rendering(NamedTuple):
    """How to get a picture from a file. At most one field differs from its default.

    Attributes:
        time: which frame of a video or an animation to take, in microseconds.
        bits: as in `Decoding`.
        backdrop: the grey level behind what is transparent.
    """

    time: int | None = None
    bits: int | None = None
    backdrop: int = stills.WHITE

    @property
    def fragment(self) -> str:
        """What follows the file's path in a location."""
        if self.time is not None:
            return f"#t={self.time / videos.SECOND:.6f}"
        if self.bits:
            return f"#bits={self.bits}"
        return "" if self.backdrop == stills.WHITE else f"#backdrop={self.backdrop}"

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
        int(backdrop or stills.WHITE),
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


def open_picture(picture: Picture, at_least: int | None = None) -> Image.Image:
    """Decodes a picture as upright RGB, on a backdrop that shows its shapes if it is transparent.

    Raises ValueError with the cause if it cannot be read. `at_least` is as in `stills.decode`.
    """
    decode = functools.partial(stills.decode, at_least=at_least)
    if isinstance(picture, bytes | Image.Image):
        return decode(picture)
    if isinstance(picture, InMemory):
        content, rendering = picture.content, picture.rendering
        if isinstance(content, bytes) and videos.format_of(content):
            return videos.frame_at(io.BytesIO(content), rendering.time or 0)
        return decode(content, *rendering)
    path, rendering = split_location(picture)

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
        content = head + file.read(stills.MAX_BYTES)
    require_unchanged(lambda: content_digest(content))
    is_settled = isinstance(picture, CheckedPicture) or rendering.fragment
    return decode(content, *rendering) if is_settled else decode(content)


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

    Returns the picture or the frames of each readable file, what is wrong with each other file, and
    the decoding to record. That has `frames` only if there is a video or an animation.

    `known_good` says whether a picture of this id was decoded before, and so need not be again.
    `choose_bits` gives 16-bit pictures the one scale that holds them all, as for a new model.
    """

    def check(path: epath.Path) -> _Survey | str:
        try:
            survey = _survey_file(path, decoding, known_good)
            for frame in dict.fromkeys(survey.pictures(path, None)):
                if survey.has_frames and not known_good(frame.id):
                    open_picture(frame)
            return survey
        except ValueError as error:
            return str(error)  # without the traceback, which holds the file's bytes

    bar = progress_bar(prefetch(check, paths), "check", len(paths), unit=" files", delay=2)
    results = dict(zip(paths, bar, strict=True))
    surveys = {path: each for path, each in results.items() if isinstance(each, _Survey)}
    depths = {path.name: each.depth for path, each in surveys.items() if each.depth}
    bits = decoding.bits
    if choose_bits:
        bits = max((each.depth for each in surveys.values() if each.depth), default=None)
    _warn_of_misfits(depths, bits)
    frames = decoding.num_frames if any(each.has_frames for each in surveys.values()) else None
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
            found = stills.frames_at(item, [each.time or 0 for each in survey.renderings])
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
        content = head + file.read(stills.MAX_BYTES)
    digest = content_digest(content)
    return _survey(content, decoding, known_good(digest))._replace(digest=digest)


def _survey_video(file: IO[bytes], size: int, decoding: Decoding) -> _Survey:
    if size > videos.MAX_BYTES:
        raise ValueError(f"the video is larger than {videos.MAX_BYTES >> 30} GiB; cut or scale it")
    times = videos.frame_times(file, decoding.num_frames)
    return _Survey([Rendering(time) for time in times])


def _survey(content: bytes | Image.Image, decoding: Decoding, is_known_good: bool) -> _Survey:
    if isinstance(content, bytes) and videos.format_of(content):
        return _survey_video(io.BytesIO(content), len(content), decoding)
    with stills.opening(content, at_least=1) as opened:  # all of a JPEG is read at any size
        if decoding.frames and not decoding.plain and stills.is_animation(opened):
            times = stills.frame_times(opened, decoding.num_frames)
            return _Survey([Rendering(time) for time in times])
        if is_known_good and not (stills.is_deep(opened) or opened.has_transparency_data):
            return _Survey([Rendering()])
        picture = stills.upright(opened)
    if stills.is_deep(picture):
        return _Survey([Rendering()], stills.depth(picture))
    backdrop = stills.WHITE if decoding.plain else stills.backdrop_for(picture)
    return _Survey([Rendering(backdrop=backdrop)])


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
