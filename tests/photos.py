"""Tables of generated pictures whose colour decides the label."""

import csv

import numpy as np
from PIL import Image

COLORS = {"red": (200, 30, 30), "green": (30, 200, 30), "=blue": (30, 30, 200)}


def picture(color=(90, 120, 150), seed=0):
    noise = np.random.default_rng(seed).integers(-25, 25, (24, 40, 3))
    return Image.fromarray((noise + color).astype(np.uint8))


def write_csv(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def color_table(folder, count=60):
    """Every fourth row has no label."""
    rows = [["sentence", "image", "label"]]
    for index in range(count):
        name = list(COLORS)[index % 3]
        picture(COLORS[name], index).save(folder / f"{index}.png")
        rows.append(["<b>Which</b> colour is it?", f"{index}.png", name * (index % 4 > 0)])
    return write_csv(folder / "table.csv", rows)
