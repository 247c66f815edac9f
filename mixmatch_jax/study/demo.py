"""The demo: `prepare` and `study` on a generated table, with no download."""

import logging
from typing import Any

from etils import epath

from mixmatch_jax.config import DataConfig
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.errors import require
from mixmatch_jax.methods import Methods, MixMatch
from mixmatch_jax.models.config import TWO_TOWERS, Architecture
from mixmatch_jax.models.extractor import POOLED
from mixmatch_jax.runtime import folders, staging
from mixmatch_jax.study import demo_table
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.study.demo_towers import write_picture_tower, write_text_tower
from mixmatch_jax.study.run import study

SEED = 0
"""Draws the table and the towers, and is the first of the study's three seeds."""

_RATES = ({"optimizer.learning_rate": 3e-3}, {"optimizer.learning_rate": 1e-3})

logger = logging.getLogger(__name__)


def demo(workdir: epath.PathLike) -> dict[str, Any]:
    """Runs or resumes the demo in `workdir`, and returns what `study/results.json` holds."""
    folder = folders.as_path(workdir)
    make_inputs(folder)
    results = study(study_config(folder), folder / "study")
    require(results, f"Another process is running the demo in {folder}; wait for its results.")
    assert results
    return results


def make_inputs(folder: epath.Path) -> None:
    """Makes whichever of the table, the two towers and the store are not there yet."""
    writers = {
        "table": demo_table.write_table,
        "picture_tower": write_picture_tower,
        "text_tower": write_text_tower,
    }
    for name, write in writers.items():
        if not staging.is_finished(folder / name):
            logger.info(f"Generating {folder / name}.")
            with staging.new_folder(folder / name) as draft:
                write(draft, SEED)
    if not staging.is_finished(folder / "store"):
        options = Options(extractor=str(folder / "picture_tower"), grid=POOLED)
        prepare("table", folder / "table/all_labels.csv", folder / "store", options)


def study_config(folder: epath.Path) -> StudyConfig:
    """MixMatch beside two baselines, each training a linear head on the towers' vectors."""
    return StudyConfig(
        data=DataConfig(path=str(folder / "store")),
        model=Architecture(backbone=TWO_TOWERS, cross_layers=0),
        text_towers=str(folder / "text_tower"),
        arms=(
            Arm("supervised", {"method": "supervised"}, _RATES),
            Arm("mixup", {"method": "mixup"}, _RATES),
            Arm("MixMatch", {"method": "mixmatch"}, _RATES),
        ),
        ceiling=Arm("all labels", {"method": "supervised"}, _RATES),
        fractions=(demo_table.FEW_LABELS / demo_table.ROWS["train"],),
        # Soft guesses whose weight rises slowly, since a new head's first guesses are often wrong.
        methods=Methods(mixmatch=MixMatch(unlabeled_weight=30.0, ramp=0.4, temperature=0.5)),
        seed=SEED,
        steps=500,
        batch_size=32,
        unlabeled_batch_size=128,
        eval_every=100,
    )


def trained_model(results: dict[str, Any]) -> str:
    """The folder, within the demo's, of MixMatch's first seed at the rate that won on dev."""
    (row,) = (row for row in results["rows"] if row["name"] == "MixMatch")
    run = f"candidate{_RATES.index(row['chosen'])}_seed{results['seeds'][0]}"
    return f"study/runs/mixmatch/{row['fraction']:g}/{run}"
