"""Frames of a video file, as a player shows them. What is wrong with a file is a ValueError.

Times are in microseconds, on the file's own clock.
"""

import collections
import contextlib
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import Image

from mixmatch_jax.errors import UserError

FORMATS = ("MP4", "MOV", "MKV", "WebM", "AVI")
DEFAULT_FRAMES = 8
MAX_BYTES = 2 * 2**30
MAX_PIXELS = 4096 * 4096
MAX_LENGTH = 250_000
MAX_PIXELS_FROM_A_KEY_FRAME = 5 * 10**9
HEAD_BYTES = 12
SECOND = 10**6

# FFmpeg is told the format, since among those that it would try by itself are playlists, which
# open other files and URLs. AVIF and HEIF pictures are built like an MP4 file.
_SIGNATURES = {
    "mov": rb"....(ftyp(?!avi[fs]|he[iv].|m[is]f1|crx )|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
}
_DAMAGED = "the video is damaged or cut short"


def format_of(head: bytes) -> str | None:
    """FFmpeg's name for the format of a file that begins so, if it is a video's."""
    found = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(found, None)


def frame_times(file: IO[bytes], count: int) -> list[int]:
    """Of the frames that show at the middle of `count` equal parts of the video's duration.

    A frame that stays long enough is taken more than once. Nothing is decoded.
    """
    with _opened(file) as (container, stream):
        starts, keys, end, end_of_any = [], [], 0, 0
        for packet in container.demux():
            if packet.is_corrupt:
                raise ValueError(_DAMAGED)
            if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            start, stop = (_time(stamp + n, packet.stream) for n in (0, packet.duration or 0))
            end_of_any = max(end_of_any, stop)
            if packet.stream is stream:
                keys.append(packet.is_keyframe)
                if not packet.is_discard:  # a trimmed video keeps some frames that it never shows
                    starts.append(start)
                    end = max(end, stop)
            if len(keys) > MAX_LENGTH:
                raise ValueError(f"the video has more than {MAX_LENGTH:,} frames; cut it")
        if not starts or end_of_any + SECOND / 10 < 0.95 * (container.duration or 0):
            raise ValueError(_DAMAGED)
        longest_run = np.diff([0, *np.flatnonzero(keys), len(keys)]).max()
        if longest_run * _pixels(stream) > MAX_PIXELS_FROM_A_KEY_FRAME:
            raise ValueError("the video's key frames are too far apart; encode it again")
    starts.sort()
    middles = starts[0] + (np.arange(count) + 0.5) / count * (end - starts[0])
    return [starts[index] for index in np.searchsorted(starts, middles, "right") - 1]


def frame_at(file: IO[bytes], time: int) -> Image.Image:
    """The first frame from that time on, upright and with square pixels."""
    with _opened(file) as (container, stream):
        # A key frame is stored ahead of some frames that are shown before it.
        earlier = round((time / SECOND - 0.5) / stream.time_base)
        if earlier > (stream.start_time or 0):
            container.seek(earlier, stream=stream)
        for stamp, frame in _stamped_frames(container, stream):
            if stamp is not None and _time(stamp, stream) >= time:
                if frame.is_corrupt:
                    break
                return _as_shown(frame, float(stream.sample_aspect_ratio or 1))
    raise ValueError(_DAMAGED)


def _stamped_frames(container: Any, stream: Any) -> Iterator[tuple[int | None, Any]]:
    """In the order of showing. AVI stamps H.264's and H.265's in the order of decoding."""
    restamp = container.format.name == "avi" and stream.codec_context.name in ("h264", "hevc")
    stamps = collections.deque[int | None]()
    for packet in container.demux(stream):
        stamps.append(packet.pts)
        for frame in packet.decode():
            yield stamps.popleft() if restamp and stamps else frame.pts, frame


def _time(stamp: int, stream: Any) -> int:
    return round(stamp * stream.time_base * SECOND)


def _pixels(stream: Any) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _as_shown(frame: Any, pixel_aspect: float) -> Image.Image:
    """Phones store a video as the sensor saw it, with a matrix that turns or mirrors it."""
    width = max(1, round(frame.width * np.clip(pixel_aspect, 1 / 4, 4)))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        x_from_x, y_from_x, _, x_from_y, y_from_y, *_ = np.frombuffer(matrix, np.int32).tolist()
        if abs(y_from_x) > abs(x_from_x):
            pixels, x_from_x, y_from_y = pixels.swapaxes(0, 1), x_from_y, y_from_x
        pixels = pixels[:: -1 if y_from_y < 0 else 1, :: -1 if x_from_x < 0 else 1]
    return Image.fromarray(pixels)


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[tuple[Any, Any]]:
    """The container, and its video stream."""
    try:
        import av
    except ImportError as error:  # not a ValueError, for which --drop_missing would drop the row
        raise UserError("Videos need PyAV; run pip install 'mixmatch_jax[video]'.") from error
    file.seek(0)
    if not (name := format_of(file.read(HEAD_BYTES))):
        raise ValueError(f"the file is not one of {', '.join(FORMATS)}")
    file.seek(0)
    limit = {"max_pixels": str(MAX_PIXELS)}
    # Before version 19, PyAV refuses a file whose title or other tags are not in UTF-8.
    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        with av.open(
            file,
            "r",
            format=name,
            options=limit,
            container_options={"protocol_whitelist": "none"},
            **lenient,
        ) as container:
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover), None)
            if stream is None:
                raise ValueError("the file has no video, only sound or other data")
            if stream.codec_context is None:
                raise ValueError("the video's codec is unknown; encode it as H.264")
            if not 0 < _pixels(stream) <= MAX_PIXELS:
                raise ValueError(f"the video has more than {MAX_PIXELS:,} pixels; scale it down")
            # By default a decoder paints over damage. Files are already read on several threads.
            stream.codec_context.options = limit | {"err_detect": "explode", "threads": "1"}
            yield container, stream
    except av.FFmpegError:
        raise ValueError(_DAMAGED) from None
