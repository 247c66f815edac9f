"""Makes .mp4 clips whose label depends only on the order of their frames.

    python examples/growing_clips.py clips

Each scene shows a shape that grows, and is saved twice: forwards, and backwards as "shrinks".
With --frames=4 or 8, both clips give the same set of frames, so a model that ignores their order
cannot beat chance.
"""

import csv
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

SCENES = {"train": 100, "dev": 20, "test": 60}
SIDE, LENGTH = 64, 12


def scene(random: np.random.Generator) -> list[Image.Image]:
    background, color = (tuple(random.integers(low, low + 100, 3).tolist()) for low in (0, 156))
    center = random.uniform(0.35, 0.65, 2) * SIDE
    radii = np.linspace(random.uniform(0.03, 0.1), random.uniform(0.3, 0.45), LENGTH) * SIDE
    shape = random.choice(["ellipse", "rectangle"])
    frames = [Image.new("RGB", (SIDE, SIDE), background) for _ in radii]
    for frame, radius in zip(frames, radii, strict=True):
        getattr(ImageDraw.Draw(frame), shape)([*center - radius, *center + radius], color)
    return frames


def write_clip(path: Path, frames: list[Image.Image]) -> None:
    with av.open(str(path), "w") as container:
        # Every frame is a key frame (g=1), or compression artefacts could reveal the direction.
        stream = container.add_stream("libx264", rate=LENGTH, options={"g": "1", "qp": "18"})
        stream.width = stream.height = SIDE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def main(folder: Path, scenes: dict[str, int] = SCENES) -> Path:
    """Writes `scenes[split]` pairs of clips for each split, and returns the path of their table."""
    folder.mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(0), [["video", "label", "group", "split"]]
    for split, count in scenes.items():
        for name in (f"{split}-{index}" for index in range(count)):
            frames = scene(random)
            for label, ordered in (("grows", frames), ("shrinks", frames[::-1])):
                write_clip(folder / f"{name}-{label}.mp4", ordered)
                rows.append([f"{name}-{label}.mp4", label, name, split])
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "table.csv"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
