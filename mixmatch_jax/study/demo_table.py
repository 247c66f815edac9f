"""The demo's generated data: a shop's table with a vague title and a noisy picture of each product.

Each class is one cluster with noise in many directions. A few labels cannot tell those directions
from the ones that separate the classes, and many unlabelled rows can.
"""

import numpy as np
import pandas as pd
from etils import epath
from PIL import Image

from mixmatch_jax.runtime import folders

ROWS = {"train": 2000, "dev": 40, "test": 1000}
FEW_LABELS = 40
PICTURE_SIDE = 48

TELLING_WORDS = {
    "shirt": "cotton linen collared sleeved striped tailored buttoned slim flannel ironed",
    "mug": "ceramic glazed coffee tea porcelain enamel stoneware espresso cocoa breakfast",
    "lamp": "dimmable brass bedside reading bright shaded electric desk glowing cordless",
    "boot": "leather hiking laced waterproof suede heeled winter rubber ankle riding",
}
COMMON_WORDS = (
    "new classic modern vintage simple elegant sturdy handmade everyday premium basic popular "
    "large small plain stylish practical quality original favourite gift bargain special "
    "traditional durable light smart fine lovely essential"
)
# The classes' silhouettes side by side, in the order of `TELLING_WORDS`.
_SILHOUETTES = """
    .##..##.  ........  ..####..  .###....
    ########  ######..  .######.  .###....
    ########  ########  ########  .###....
    #.####.#  ######.#  ########  .###....
    ..####..  ######.#  ...##...  .####...
    ..####..  ########  ...##...  .######.
    ..####..  ######..  ...##...  .#######
    ..####..  .####...  .######.  .##.####
"""
_TITLE_LENGTH = 5
_TELLING_FRACTION = 0.3  # of the words in titles, so one title in six has only common words
_BACKGROUND, _CONTRAST, _PIXEL_NOISE = 90, 50, 55  # on a scale from 0 to 255


def write_table(folder: epath.Path, seed: int) -> None:
    """Writes a picture for each row, and the table twice.

    In `all_labels.csv` every row has its label. In `few_labels.csv`, as in a user's own table, only
    the first `FEW_LABELS` train rows keep theirs.
    """
    rng, rows = np.random.default_rng(seed), []
    (folder / "pictures").mkdir()
    for split, count in ROWS.items():
        for number in range(count):
            label, image = rng.choice(list(TELLING_WORDS)), f"pictures/{split}{number}.png"
            with (folder / image).open("wb") as file:
                _picture(label, rng).save(file, "PNG")
            rows.append((_title(label, rng), image, label, split))
    table = pd.DataFrame(rows, columns=["sentence", "image", "label", "split"])
    folders.write_text(folder / "all_labels.csv", table.to_csv(index=False))
    table.loc[(table["split"] == "train") & (table.index >= FEW_LABELS), "label"] = ""
    folders.write_text(folder / "few_labels.csv", table.to_csv(index=False))


def _title(label: str, rng: np.random.Generator) -> str:
    telling = rng.binomial(_TITLE_LENGTH, _TELLING_FRACTION)
    words = [
        *rng.choice(COMMON_WORDS.split(), _TITLE_LENGTH - telling, replace=False),
        *rng.choice(TELLING_WORDS[label].split(), telling, replace=False),
    ]
    return " ".join(words)


def _picture(label: str, rng: np.random.Generator) -> Image.Image:
    """The class's silhouette in grey, under independent noise in each pixel's three channels."""
    lines = _SILHOUETTES.split()[list(TELLING_WORDS).index(label) :: len(TELLING_WORDS)]
    cells = np.pad(np.array([list(line) for line in lines]) == "#", 2)
    scale = PICTURE_SIDE // len(cells)
    covered = np.kron(cells[..., None], np.ones((scale, scale, 3)))
    clean = _BACKGROUND + _CONTRAST * covered
    return Image.fromarray(rng.normal(clean, _PIXEL_NOISE).clip(0, 255).astype(np.uint8))
