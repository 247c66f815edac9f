"""Scoring a study's chosen runs on the test split, once all training and all choices are done."""

from collections.abc import Sequence

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.models.config import same_features
from mixmatch_jax.runtime import folders
from mixmatch_jax.study.config import Arm
from mixmatch_jax.study.grid import Grid, Run
from mixmatch_jax.study.summary import Cell
from mixmatch_jax.task import Label
from mixmatch_jax.training import inspection
from mixmatch_jax.training.finetuning import label_split
from mixmatch_jax.training.metrics_log import read_rows
from mixmatch_jax.training.records import run_folder, settings
from mixmatch_jax.training.records.predictions import predicted_once


def score_cell(grid: Grid, arm: Arm, fraction: float) -> Cell:
    runs = grid.chosen_runs(arm, fraction)
    results, paths = list(map(grid.result, runs)), list(map(grid.folder_of, runs))
    guess_accuracies = [each for each in map(_guess_accuracy, paths) if each is not None]
    num_labeled = float(np.mean([result["labeled"] for result in results]))
    file = f"predictions_{grid.config.test_split}.json"
    predictions = [_predicted(grid, path, grid.test, path / file) for path in paths]
    collapses = [_single_class(grid, each) for each in predictions]
    warnings = [
        f"Seed {run.seed}. {each}"
        for run, collapse in zip(runs, collapses, strict=True)
        for each in (*_warnings(grid, run), *collapse)
    ]
    return Cell(
        name=arm.name,
        fraction=fraction,
        uses_unlabeled=grid.config.uses_unlabeled(arm),
        dev=[result["dev"]["accuracy"] for result in results],
        test=np.array([_correct(grid, grid.test, each) for each in predictions]),
        chosen=settings.as_json(arm.candidates[runs[0].candidate]),
        guess_accuracy=float(np.mean(guess_accuracies)) if guess_accuracies else None,
        real_fraction=num_labeled / len(grid.dataset.labeled("train")),
        warnings=warnings,
        single_class=any(collapses),
    )


def score_starting_model(grid: Grid) -> Cell | None:
    """The model in `init_from` without further training, if it can already answer the task."""
    config, model = grid.config, grid.start
    if not (model and model.config.task and model.config.task.head_fits(grid.dataset.task)):
        return None
    if config.new_projection or not same_features(model.config, grid.dataset):
        return None
    dev, test = (
        _predicted(grid, str(config.init_from), examples, grid.folder / f"untouched_{name}.json")
        for name, examples in (("dev", grid.dev), (config.test_split, grid.test))
    )
    accuracy, warnings = float(_correct(grid, grid.dev, dev).mean()), _single_class(grid, test)
    by_seed = np.tile(_correct(grid, grid.test, test), (len(grid.seeds), 1))
    return Cell(
        "pre-trained only",
        0,
        False,
        [accuracy],
        by_seed,
        warnings=warnings,
        single_class=bool(warnings),
    )


def _predicted(
    grid: Grid, model: epath.PathLike, examples: Sequence[Example], saved_in: epath.Path
) -> list[Label]:
    precision = grid.config.precision
    return predicted_once(saved_in, model, grid.dataset, examples, precision, grid.towers)


def _correct(
    grid: Grid, examples: Sequence[Example], predicted: Sequence[Label]
) -> Float[np.ndarray, " examples"]:
    """Each example's accuracy, from 0 to 1."""
    return grid.dataset.task.credit([example.label for example in examples], predicted)


def _single_class(grid: Grid, predicted: Sequence[Label]) -> list[str]:
    """A warning if a model gives one answer to all test rows, though their labels differ."""
    if len(set(predicted)) > 1 or len({example.label for example in grid.test}) == 1:
        return []
    answer = grid.dataset.task.text(predicted[0])
    predicts = f"a single class, {answer!r}," if answer else "no class"
    return [
        f"The model predicts {predicts} for every row of {grid.config.test_split}, so its score "
        "shows only how common that answer is."
    ]


def _warnings(grid: Grid, run: Run) -> list[str]:
    """Worked out again, as a stored result may lack some."""
    config, dataset = grid.run_config(run), grid.dataset
    method, split = config.chosen_method, label_split(config, dataset)
    return inspection.warnings_of(method, grid.result(run), grid.folder_of(run), dataset, split)


def _guess_accuracy(folder: epath.Path) -> float | None:
    """The mean over a run, or the accuracy of batch-wise self-training's one round of guesses."""
    rows = [*read_rows(folder), folders.read_json(folder / run_folder.RESULT)]
    values = [row["guess_accuracy"] for row in rows if "guess_accuracy" in row]
    return float(np.mean(values)) if values else None
