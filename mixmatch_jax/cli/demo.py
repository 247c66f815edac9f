"""`mixmatch-jax demo`."""

import os
import shlex
from typing import Any

import numpy as np

from mixmatch_jax.cli.declaring import Flags
from mixmatch_jax.study.demo import demo, trained_model
from mixmatch_jax.study.demo_table import FEW_LABELS, ROWS
from mixmatch_jax.training.compilation import cache_compilations


class Command(Flags):
    """Runs a small study on a generated table.

    Attributes:
        workdir: the folder for the generated table, the towers and the study. A rerun resumes
            there.
    """

    workdir: str = "runs/demo"

    def run(self) -> None:
        cache_compilations()
        results = demo(self.workdir)
        print(report(results), next_steps(self.workdir, trained_model(results)), sep="\n")


def report(results: dict[str, Any]) -> str:
    """Each seed's test accuracy for MixMatch, its baseline and all labels, and the gain."""
    rows = {row["name"]: row for row in results["rows"]}
    mixmatch = rows["MixMatch"]
    few, both, ceiling = (
        100 * np.array([*row["test_by_seed"], row["test"]])
        for row in (rows[mixmatch["baseline"]], mixmatch, rows["all labels"])
    )
    low, high = 100 * np.array(mixmatch["interval"])

    def line(title: str, cells: Any, spec: str = ".1f") -> str:
        return f"  {title:48}" + "".join(f"{cell:{spec}}".rjust(8) for cell in cells)

    unlabeled = ROWS["train"] - FEW_LABELS
    return f"""
Test accuracy in % on {results["examples"]:,} generated products, each with a title and a picture:

{line("", [*(f"seed {seed}" for seed in results["seeds"]), "mean"], "")}
{line(f"{FEW_LABELS} labels alone ({mixmatch['baseline']})", few)}
{line(f"{FEW_LABELS} labels and {unlabeled:,} unlabelled rows (MixMatch)", both)}
{line(f"all {ROWS['train']:,} labels", ceiling)}
{line("gain from the unlabelled rows", both - few, "+.1f")}

The mean gain's 95% interval is {low:+.1f} to {high:+.1f} points.
Each seed draws its labels. {ROWS["dev"]} dev labels chose the baseline, rates and checkpoints.
The data is generated, and built so that unlabelled rows can help. Expect far less on real data.
"""


def next_steps(workdir: str, model: str) -> str:
    """Commands to paste into a shell. `model` is a folder within `workdir`."""
    here = shlex.quote(os.path.expanduser(workdir))
    return f"""\
The table and its pictures are in {here}/table, and the full results in {here}/study.
After `make demo`, `source .venv/bin/activate` makes the commands below available.

Predict with a model that MixMatch trained:
  mixmatch-jax predict --model={here}/{model} \\
      --table={here}/table/few_labels.csv --output={here}/predictions.csv
Learn from the same table with one command:
  mixmatch-jax fit --table={here}/table/few_labels.csv --output={here}/fitted \\
      --extractor={here}/picture_tower --text_towers={here}/text_tower
Learn from your own table, with pre-trained towers that it downloads:
  mixmatch-jax fit --table=mine.csv --output=models/mine"""
