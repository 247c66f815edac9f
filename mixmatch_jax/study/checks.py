"""What a study checks before it trains, so that a mistake is refused now and not hours later."""

import itertools
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mixmatch_jax import migrations
from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.batching.label_split import LabelSplit
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders
from mixmatch_jax.study import report
from mixmatch_jax.study.grid import MANIFEST, Grid, Run
from mixmatch_jax.training import inspection
from mixmatch_jax.training.finetuning import label_split
from mixmatch_jax.training.finetuning_job import Round
from mixmatch_jax.training.records import run_folder, seen_labels
from mixmatch_jax.training.records.inputs import InputRecord
from mixmatch_jax.training.starting_point import starting_classifier
from mixmatch_jax.training.teacher import Teacher
from mixmatch_jax.weights.saved_model import is_model_folder, load_model

_TEACHERS = "teachers.json"
_CHANGES = {
    "start": "the model in init_from has changed",
    "data": "the data has changed: the rows or labels of a split changed",
}

logger = logging.getLogger(__name__)


def checked_inputs(grid: Grid) -> InputRecord:
    """Finished runs are reused, so the data and the starting model must not have changed."""
    folder, inputs = grid.folder, InputRecord(grid.folder)
    require(
        (folder / MANIFEST).exists() or not folders.contents(folder),
        f"{folder} holds files that are not a study's; choose a new or empty --workdir.",
    )
    report.require_replaceable(folder)
    manifest = migrations.header("study") | {
        "test_split": grid.config.test_split,
        "start": grid.start and grid.start.fingerprint(),
        "data": migrations.splits_checksum(grid.dataset.splits),
    }
    inputs.check_data(grid.dataset)
    inputs.check(MANIFEST, lambda: manifest, _changes)
    _check_teachers(grid, inputs)
    return inputs


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [change for name, change in _CHANGES.items() if old[name] != new[name]]


def _check_teachers(grid: Grid, inputs: InputRecord) -> None:
    config = grid.config
    runs = (
        config.run_config(arm, candidate, fraction, config.seed)
        for arm, fraction in config.cells()
        for candidate in arm.candidates
    )
    paths = dict.fromkeys(folders.as_path(run.teacher) for run in runs if run.teacher)
    saved = [load_model(path).fingerprint() for path in paths if is_model_folder(path)]
    if saved or (grid.folder / _TEACHERS).exists():
        inputs.check_equal(_TEACHERS, saved, "a teacher's model has changed")


def require_same_start(grid: Grid, inputs: InputRecord) -> None:
    """Each run loads its start and teacher, so all had the same only if those are still there."""
    _check_teachers(grid, inputs)
    path = grid.config.init_from
    if path and grid.start and load_model(path).fingerprint() != grid.start.fingerprint():
        inputs.refuse([_CHANGES["start"]])


def require_runnable(grid: Grid, stored: Dataset) -> None:
    """Checks the labels and the starting model of every run that has yet to begin, and its loss.

    `stored` is the data before the study took a test split from it, as earlier runs have seen it.
    """
    dataset, splits, starts, start_splits = grid.dataset, {}, {}, {}
    untraced: dict[str, tuple[TrainConfig, LabelSplit]] = {}
    teachers: dict[str, Teacher] = {}
    for run in _runs_not_begun(grid):
        config, draw = grid.run_config(run), (run.fraction, run.seed)
        config.chosen_method.require_can_learn(dataset.task)
        if draw not in splits:
            splits[draw] = label_split(config, dataset)
            inspection.require_usable_labels(config.data, dataset, splits[draw])
            for warning in inspection.missing_classes(dataset, splits[draw]):
                logger.warning(f"At {run.fraction:.0%} of the labels, seed {run.seed}. {warning}")
        untraced.setdefault(run.arm.name, (config, splits[draw]))
        if config.teacher:
            (teacher := Teacher(config, stored, splits[draw], grid.towers)).seen()
            teachers.setdefault(config.teacher, teacher)
        if config.init_from:
            start_splits[config.init_from, draw] = splits[draw]
        start = config.init_from, config.from_bert, config.model, config.text_towers
        starts[repr((start, config.new_projection, config.precision))] = config
    for config in starts.values():
        model = starting_classifier(config, dataset, grid.towers)
        inspection.require_known_words(model, config, dataset, grid.towers)
    for (init_from, _), split in start_splits.items():
        seen = seen_labels.seen_by(init_from, stored)
        seen_labels.require_no_leak(init_from, seen, dataset, split)
    for teacher in teachers.values():
        teacher.probabilities(teacher.split.labeled[:1])
    for config, split in untraced.values():
        _trace(grid, config, split)


def _trace(grid: Grid, config: TrainConfig, split: LabelSplit) -> None:
    """Runs the step on shapes alone, so that a fault in a later arm's loss shows in seconds."""
    dataset, size = grid.dataset, len(split.to_guess)
    blank = np.zeros((size, len(dataset.task.classes)), np.float32)
    model = starting_classifier(config, dataset, grid.towers)
    anchor = blank if config.chosen_method.anchor else None
    job = Round(config, model, dataset, split, grid.towers, anchor=anchor).job()
    jax.eval_shape(job.learner.step, job.learner.abstract_state, job.batches(0, 0, 1))


def _runs_not_begun(grid: Grid) -> Iterator[Run]:
    """The runs of each cell and seed where no candidate has begun. Also checks finished runs."""
    for (arm, fraction), seed in itertools.product(grid.config.cells(), grid.seeds):
        runs = [Run(arm, fraction, candidate, seed) for candidate in range(len(arm.candidates))]
        for run in runs:
            if run_folder.is_finished(grid.folder_of(run)):
                grid.result(run)
        if not any((grid.folder_of(run) / run_folder.START).exists() for run in runs):
            yield from runs
