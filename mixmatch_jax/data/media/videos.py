"""Sampling and decoding a video's frames, so that they look as in a player.

Times are in microseconds, on the file's own clock. A bad file raises ValueError with the cause.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from PIL import Image

from mixmatch_jax.errors import UserError

FORMATS = ("MP4", "MOV", "MKV", "WebM", "AVI")
DEFAULT_FRAMES = 8
MAX_BYTES = 2 * 2**30
MAX_PIXELS = 4096 * 4096
MAX_FRAMES_IN_FILE = 250_000
MAX_PIXELS_FROM_A_KEY_FRAME = 5 * 10**9
HEAD_BYTES = 12
SECOND = 10**6

# We detect the format and tell FFmpeg, whose own detection also accepts playlists, which open other
# files and URLs. AVIF and HEIF pictures begin like an MP4 file, so their brands are excluded.
_SIGNATURES = {
    "mov": rb"....(ftyp(?!avi[fs]|he[iv].|m[is]f1|crx )|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
}
_DAMAGED = "the video is damaged or cut short"


def format_of(head: bytes) -> str | None:
    """FFmpeg's name for the video format of a file that begins with `head`, or None."""
    found = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(found, None)


def frame_times(file: IO[bytes], count: int) -> list[int]:
    """The times of the frames that show at the middle of `count` equal parts of the video.

    A frame that shows for long enough is taken more than once. Only packets are read, so the limits
    are checked without decoding anything.
    """
    with _opened(file) as (container, stream):
        starts, is_keyframe, end, end_of_all_streams = [], [], 0, 0
        for packet in container.demux():
            if packet.is_corrupt:
                raise ValueError(_DAMAGED)
            if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            start, stop = (
                _microseconds(stamp + n, packet.stream) for n in (0, packet.duration or 0)
            )
            end_of_all_streams = max(end_of_all_streams, stop)
            if packet.stream is stream:
                is_keyframe.append(packet.is_keyframe)
                if not packet.is_discard:  # a trimmed video keeps some frames that it never shows
                    starts.append(start)
                    end = max(end, stop)
            if len(is_keyframe) > MAX_FRAMES_IN_FILE:
                raise ValueError(f"the video has more than {MAX_FRAMES_IN_FILE:,} frames; cut it")
        # A file that was cut short ends well before the duration that its header gives.
        if not starts or end_of_all_streams + SECOND / 10 < 0.95 * (container.duration or 0):
            raise ValueError(_DAMAGED)
        # Reaching a frame means decoding every one since the key frame before it.
        longest_run = np.diff([0, *np.flatnonzero(is_keyframe), len(is_keyframe)]).max()
        if longest_run * _pixels(stream) > MAX_PIXELS_FROM_A_KEY_FRAME:
            raise ValueError("the video's key frames are too far apart; encode it again")
    return at_middles(sorted(starts), end, count)


def at_middles(starts: Sequence[int], end: int, count: int) -> list[int]:
    """Of frames that begin at `starts`, those that show at the middle of `count` equal parts."""
    middles = starts[0] + (np.arange(count) + 0.5) / count * (end - starts[0])
    return [starts[index] for index in np.searchsorted(starts, middles, "right") - 1]


def frame_at(file: IO[bytes], time: int) -> Image.Image:
    """Decodes the first frame at or after `time`, upright and with square pixels."""
    # Decoding from a key frame skips some frames before it or, with intra-refresh, after it. No
    # header says how many, so we start ever earlier until the frame is sure to be the right one.
    lead = SECOND // 2
    while (picture := _decoded_from(file, time - lead, time)) is None:
        lead *= 4
    return picture


def _decoded_from(file: IO[bytes], start: int, time: int) -> Image.Image | None:
    """The frame at `time`, or None if the key frame before `start` is too late to give it."""
    with _opened(file) as (container, stream):
        codec, position = stream.codec_context, round(start / SECOND / stream.time_base)
        if seeks := position > (stream.start_time or 0):
            container.seek(position, stream=stream)
            if codec.name == "h264":  # which would take references to skipped frames for damage
                del codec.options["err_detect"]
        # AVI gives H.264 and H.265 frames their timestamps in decoding order, so we reassign them.
        restamp = container.format.name == "avi" and codec.name in ("h264", "hevc")
        stamps, times, found = list[int](), list[int](), None
        for packet in container.demux(stream):
            stamps += [packet.pts] if packet.size else []
            frames = packet.decode()
            for frame in frames:
                if frame.is_corrupt:
                    raise ValueError(_DAMAGED)
                stamp = stamps[len(times)] if restamp and len(times) < len(stamps) else frame.pts
                if stamp is None:
                    continue
                times.append(_microseconds(stamp, stream))
                if found is None and times[-1] >= time:
                    found = _as_shown(frame, float(stream.sample_aspect_ratio or 1))
                    # It may rest on later frames, so those that the decoder holds are checked too.
                    frames += codec.decode(None) if packet.size else []
            if found is not None:
                break
        if not seeks and found is None:
            raise ValueError(_DAMAGED)
        if not seeks or found is None:
            return found
        # Damage in skipped frames goes unseen, until a whole cycle of intra-refresh replaces it.
        skipped = 0 if stamps[0] is None else max(0, times[0] - _microseconds(stamps[0], stream))
        is_miscounted = restamp and len(times) < len(stamps)
        return None if is_miscounted or times[0] + 2 * skipped > time else found


def _microseconds(stamp: int, stream: Any) -> int:
    return round(stamp * stream.time_base * SECOND)


def _pixels(stream: Any) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _as_shown(frame: Any, pixel_aspect: float) -> Image.Image:
    """Applies the pixel aspect ratio, and the matrix with which phones turn or mirror a video."""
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
    """Yields the PyAV container and its video stream. FFmpeg's errors become a ValueError."""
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
            # By default a decoder conceals damage. It gets one thread, as each file has its own.
            stream.codec_context.options = limit | {"err_detect": "explode", "threads": "1"}
            yield container, stream
    except av.FFmpegError:
        raise ValueError(_DAMAGED) from None
