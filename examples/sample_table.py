"""Draws a small shop for the README and the guides: `python examples/sample_table.py shop`.

`table.csv` has a title, a picture and a type for each product, though most train rows lack the
type. `statements.csv` has true and false statements about some of the pictures.
"""

import random
import sys
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw

LABELED, TRAIN, ROWS, WITH_STATEMENTS = 40, 160, 200, 30
COLORS = ["red", "green", "blue", "yellow", "black", "purple"]
MOODS = ["Classic", "Everyday", "Handmade", "Modern", "Sturdy", "Vintage"]
TITLES = {
    "mug": ["stoneware", "breakfast", "espresso", "enamel"],
    "lamp": ["bedside", "reading", "dimmable", "cordless"],
    "shirt": ["cotton", "linen", "slim-fit", "summer"],
    "boot": ["hiking", "waterproof", "suede", "winter"],
}
# Each outline is a polygon's x and y in turn, on a square of 100.
OUTLINES = {
    "mug": "18 24 66 24 66 34 86 36 86 64 66 68 66 61 79 58 79 42 66 41 66 76 60 82 24 82 18 76",
    "lamp": "36 10 64 10 78 46 53 46 53 82 68 84 68 90 32 90 32 84 47 82 47 46 22 46",
    "shirt": "38 14 50 24 62 14 78 20 94 40 81 50 72 40 72 88 28 88 28 40 19 50 6 40 22 20",
    "boot": "24 10 54 10 54 54 64 63 86 70 90 86 48 86 42 81 42 86 22 86 22 66 26 50",
}


def picture(kind: str, color: str, rng: random.Random) -> Image.Image:
    size, shift = rng.uniform(3.0, 3.8), rng.uniform(20, 60)
    drawn = Image.new("RGB", (448, 448), rng.choice(["white", "ivory", "gainsboro"]))
    points = [shift + size * int(each) for each in OUTLINES[kind].split()]
    ImageDraw.Draw(drawn).polygon(points, fill=color, outline="dimgray", width=4)
    return drawn.reduce(2)


def write(folder: Path) -> None:
    rng, products, statements = random.Random(0), [], []
    (folder / "pictures").mkdir(parents=True)
    for number in range(ROWS):
        kind, color, image = rng.choice(list(TITLES)), rng.choice(COLORS), f"pictures/{number}.png"
        picture(kind, color, rng).save(folder / image)
        title = f"{rng.choice(MOODS)} {rng.choice(TITLES[kind])} model in {color}"
        is_test = number >= TRAIN
        label = kind if is_test or number < LABELED else ""
        products.append((number, title, image, label, "test" if is_test else "train"))
        if number < WITH_STATEMENTS:
            other = rng.choice([each for each in COLORS if each != color])
            for said, verdict in ((color, "true"), (other, "false")):
                statements.append((f"The {kind} is {said}.", image, verdict if number < 20 else ""))
    rng.shuffle(products)
    for name, rows, columns in (
        ("table.csv", products, ["id", "sentence", "image", "label", "split"]),
        ("statements.csv", statements, ["sentence", "image", "label"]),
    ):
        pd.DataFrame(rows, columns=columns).to_csv(folder / name, index=False)


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name a new folder, as in: python examples/sample_table.py shop")
    write(Path(sys.argv[1]))
