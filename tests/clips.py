"""Small real video files, whose frames are known."""

from fractions import Fraction

import av
import numpy as np


def gray_frames(count, step=10, size=(32, 48)):
    """Frame i has the level i * step."""
    return [np.full((*size, 3), index * step, np.uint8) for index in range(count)]


def panning_frames(count):
    """A scene that moves sideways, so that each frame is coded from its neighbours."""
    scene = np.random.default_rng(0).integers(0, 255, (16, 32 + count, 3), np.uint8)
    scene = scene.repeat(4, 0).repeat(4, 1)
    return [scene[:, 2 * index : 2 * index + 128].copy() for index in range(count)]


def write_clip(
    path, frames, *, times=None, codec="libx264", prepare=None, options=None, muxer=None, rate=10
):
    """`times` count frames at `rate`. `prepare` may change the stream before it is written."""
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=rate, options=options or {})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        if prepare:
            prepare(stream)
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_sound(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    return path
