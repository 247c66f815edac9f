"""Times `fit` on cached vectors and `predict` of one row, from start to exit, in some checkouts.

    python -m benchmarks.commands --table=products/table.csv --checkouts=.,../earlier

Each checkout first runs each command once, which fills the user's caches. The table keeps the
labels of its first 120 train rows.
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from absl import app, flags

from benchmarks.table_rows import read_rows
from benchmarks.turns import Spread, speedup, take_turns, timed

_LABELS = 120


def run(checkout: str, folder: Path, arguments: list[str]) -> float:
    environment = os.environ | {"PYTHONPATH": os.path.abspath(checkout)}
    command = [sys.executable, "-m", "mixmatch_jax", *arguments]
    settings = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    return timed(lambda: subprocess.run(command, **settings))


def main(_: list[str]) -> None:
    source, checkouts = Path(flags.FLAGS.table).resolve(), flags.FLAGS.checkouts
    table = pd.read_csv(source, dtype=str).query("split == 'train'").reset_index()
    table = table.assign(label=table.label[:_LABELS])[["sentence", "image", "label"]]
    sentence, picture = read_rows(source)[-1]  # a test row, which `fit` has not cached
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(file := Path(scratch, "table.csv"), index=False)
        folders = {each: Path(tempfile.mkdtemp(dir=scratch)) for each in checkouts}
        for command in (
            ["fit", f"--table={file}", f"--images={source.parent}", "--output=model"],
            ["predict", "--model=model", f"--sentence={sentence}", f"--images={picture}"],
        ):
            turns = {name: functools.partial(run, name, folders[name], command) for name in folders}
            take_turns(turns, 1)
            times = take_turns(turns, flags.FLAGS.rounds)
            for name, seconds in times.items():
                ratio = speedup(times[checkouts[0]], seconds)
                print(f"| {command[0]} | {name} | {Spread.of(seconds)} | {ratio} |", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("table", None, "A CSV file: sentence, image, label, split.", required=True)
    flags.DEFINE_list("checkouts", ["."], "Each one's time is also given over the first's.")
    flags.DEFINE_integer("rounds", 5, "Timed runs of each command.", lower_bound=1)
    app.run(main)
