"""Times the labelling page in Chromium, from an empty cache of vectors and while it refits.

    python -m benchmarks.labeling_page --table=table.csv

The table has the columns `id`, `sentence`, `image` and `label`. The page gets it without its
labels, which are then typed in. A row counts as shown once its picture is decoded and drawn.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from playwright.sync_api import sync_playwright

_TABLE = flags.DEFINE_string("table", None, "A CSV file of labelled rows.", required=True)
_LABELS = flags.DEFINE_integer("labels", 90, "How many rows to label, two a second.")
_CACHE = flags.DEFINE_string("cache", None, "The folder of encoded vectors. Unset, an empty one.")
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_STOPWATCH = """() => {
  let pressed; window.waits = [];
  addEventListener("keydown", () => (pressed = performance.now()), true);
  new MutationObserver(async () => {
    await document.querySelector("#pictures img").decode();
    requestAnimationFrame(() => waits.push(performance.now() - pressed));
  }).observe(document.getElementById("row"), { attributeFilter: ["data-id"] });
}"""


def main(_: list[str]) -> None:
    table = pd.read_csv(_TABLE.value, dtype=str).set_index("id")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        table[["sentence", "image"]].to_csv(f"{folder}/table.csv")
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=_QUIET
        ).new_page()
        command = [
            sys.executable,
            "-m",
            "mixmatch_jax",
            "label",
            "--port=0",
            f"--table={folder}/table.csv",
        ]
        command += [f"--labels={folder}/labels.csv", f"--output={folder}/model"]
        command += [
            f"--images={Path(_TABLE.value).parent}",
            f"--cache={_CACHE.value or f'{folder}/cache'}",
        ]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                page.goto(re.findall(r"http\S+", process.stdout.readline())[0])
                page.wait_for_selector("#pictures img")
                first = time.perf_counter() - start
                page.evaluate(_STOPWATCH)
                for _ in range(_LABELS.value):
                    id = page.get_attribute("#row", "data-id")
                    page.keyboard.type(f"{table.label[id]}\n")
                    page.wait_for_selector(f'#row:not([data-id="{id}"])')
                    time.sleep(0.5)
                waits = np.percentile(page.evaluate("waits"), [50, 95, 100]).round().tolist()
            finally:
                process.terminate()
    results = {"seconds to the first row": first, "ms to the next (median, 95%, most)": waits}
    print(json.dumps(results))


if __name__ == "__main__":
    app.run(main)
