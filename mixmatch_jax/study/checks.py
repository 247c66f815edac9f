"""What a study checks before it trains, so that a mistake is refused now and not hours later."""

import itertools
import logging
import zlib
from collections.abc import Iterator
from typing import Any

from etils import epath

from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.study import report
from mixmatch_jax.study.grid import MANIFEST, Grid, Run
from mixmatch_jax.training import inspection
from mixmatch_jax.training.finetuning import label_split
from mixmatch_jax.training.records import inputs, run_folder, seen_labels, settings
from mixmatch_jax.training.starting_point import starting_classifier, tokenizers_of
from mixmatch_jax.weights.saved_model import load_model

logger = logging.getLogger(__name__)


def require_same_inputs(grid: Grid) -> None:
    """Finished runs are reused, so the data and the starting model must not have changed."""
    folder, path = grid.folder, grid.folder / MANIFEST
    require(
        path.exists() or not folders.contents(folder),
        f"{folder} holds files that are not a study's; choose a new or empty --workdir.",
    )
    report.require_replaceable(folder)
    inputs.require_same_data(folder, grid.dataset)
    if path.exists():
        old, new = settings.read_versioned(path), _manifest(grid)
        changes = {
            "start": "the model in init_from has changed",
            "data": "the data has changed: the rows or labels of a split changed",
        }
        found = [change for name, change in changes.items() if old[name] != new[name]]
        run_folder.require_unchanged(folder, found)


def require_same_start(grid: Grid) -> None:
    """Each run loads `init_from` for itself, so all had one model only if that is still there."""
    path = grid.config.init_from
    if path and grid.start and load_model(path).fingerprint() != grid.start.fingerprint():
        run_folder.require_unchanged(grid.folder, ["the model in init_from has changed"])


def predates_named_split(folder: epath.Path) -> bool:
    """Whether release 0.2.0 or 0.1.0 began the study, which then goes on under their rules.

    They cut a test split from train even if the data had `test1`, and allowed an idle co_attention.
    """
    path = folder / MANIFEST
    return path.exists() and "test_split" not in settings.read_versioned(path)


def record_inputs(grid: Grid) -> None:
    """Writes the fingerprints that `require_same_inputs` compares with, if the study is new."""
    grid.folder.mkdir(parents=True, exist_ok=True)
    if hosts.on_any_host(not (grid.folder / MANIFEST).exists()):
        run_folder.write_json(grid.folder / MANIFEST, _manifest(grid))
        inputs.record_data(grid.folder, grid.dataset)


def _manifest(grid: Grid) -> dict[str, Any]:
    return {
        "format_version": settings.FORMAT_VERSION,
        "test_split": grid.config.test_split,
        "start": grid.start and grid.start.fingerprint(),
        "data": zlib.crc32(repr(sorted(grid.dataset.splits.items())).encode()),
    }


def require_runnable(grid: Grid, stored: Dataset) -> None:
    """Checks the labels and the starting model of every run that has yet to begin.

    `stored` is the data before the study took a test split from it, as earlier runs have seen it.
    """
    dataset, splits, starts, start_splits = grid.dataset, {}, {}, {}
    for run in _runs_not_begun(grid):
        config, draw = grid.run_config(run), (run.fraction, run.seed)
        config.chosen_method.require_can_learn(dataset.task)
        if draw not in splits:
            splits[draw] = label_split(config, dataset)
            inspection.require_usable_labels(config.data, dataset, splits[draw])
            for warning in inspection.missing_classes(dataset, splits[draw]):
                logger.warning(f"At {run.fraction:.0%} of the labels, seed {run.seed}. {warning}")
        if config.init_from:
            start_splits[config.init_from, draw] = splits[draw]
        start = config.init_from, config.from_bert, config.model, config.text_towers
        starts[repr((start, config.new_projection, config.precision))] = config
    for config in starts.values():
        model = starting_classifier(config, dataset, grid.towers)
        inspection.require_known_words(tokenizers_of(model, config, grid.towers), dataset)
    for (init_from, _), split in start_splits.items():
        seen = seen_labels.seen_by(init_from, stored)
        seen_labels.require_no_leak(init_from, seen, dataset, split)


def _runs_not_begun(grid: Grid) -> Iterator[Run]:
    """The runs of each cell and seed where no candidate has begun. Also checks finished runs."""
    for (arm, fraction), seed in itertools.product(grid.config.cells(), grid.seeds):
        runs = [Run(arm, fraction, candidate, seed) for candidate in range(len(arm.candidates))]
        for run in runs:
            if run_folder.is_finished(grid.folder_of(run)):
                grid.result(run)
        if not any((grid.folder_of(run) / run_folder.START).exists() for run in runs):
            yield from runs
