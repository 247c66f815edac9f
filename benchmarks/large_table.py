"""How many pictures `fit` encodes as a generated table grows. Tiny towers show what the rest costs.

python -m benchmarks.large_table --rows=40000,200000
"""

import json
import tempfile

import numpy as np
import pandas as pd
from absl import app, flags
from etils import epath
from PIL import Image

import mixmatch_jax
from benchmarks.isolation import isolated
from benchmarks.turns import timed
from benchmarks.workload import peak_resident_bytes
from mixmatch_jax.study.demo_towers import write_picture_tower

_LABELS, _CLASSES = 120, 4


def measure(rows: int) -> dict[str, float]:
    """Each row has a picture of its own, whose brightness is its class."""
    rng = np.random.default_rng(0)
    classes = rng.integers(_CLASSES, size=rows)
    with tempfile.TemporaryDirectory() as scratch:
        folder = epath.Path(scratch)
        write_picture_tower(folder / "tower", seed=0)
        files = [f"{scratch}/{row}.png" for row in range(rows)]
        for file, shade in zip(files, classes.tolist(), strict=True):
            Image.fromarray(40 * shade + rng.integers(99, size=(8, 8, 3), dtype="B")).save(file)
        table = pd.DataFrame({"image": files}).assign(label=pd.Series(classes[:_LABELS], dtype=str))
        seconds = timed(
            lambda: mixmatch_jax.fit(table, extractor=folder / "tower", cache=folder / "cache")
        )
        encoded = len(list(folder.glob("cache/*/*")))
    gib = round(peak_resident_bytes() / 2**30, 2)
    return {"rows": rows, "encoded": encoded, "seconds": round(seconds, 1), "peak_gib": gib}


def main(_: list[str]) -> None:
    for rows in flags.FLAGS.rows:
        print(json.dumps(isolated("benchmarks.large_table:measure", int(rows))), flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("rows", ["40000", "200000"], "The sizes of the tables.")
    app.run(main)
