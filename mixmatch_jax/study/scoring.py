"""Scoring a study's chosen runs on the test split, once all training and all choices are done."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.models.config import same_features
from mixmatch_jax.runtime import folders
from mixmatch_jax.scores.metrics import class_scores, score
from mixmatch_jax.study.config import Arm
from mixmatch_jax.study.grid import Grid, Run
from mixmatch_jax.study.summary import Cell
from mixmatch_jax.task import Label
from mixmatch_jax.training import inspection
from mixmatch_jax.training.finetuning import label_split
from mixmatch_jax.training.metrics_log import read_rows
from mixmatch_jax.training.records import run_folder, settings
from mixmatch_jax.training.records.predictions import predicted_once
from mixmatch_jax.training.teacher import Teacher


class _Scored(NamedTuple):
    """Each example's accuracy, a warning if they all get a single answer, and further scores."""

    correct: Float[np.ndarray, " examples"]
    warnings: list[str]
    scores: dict[str, float]


def score_cell(grid: Grid, arm: Arm, fraction: float) -> Cell:
    runs = grid.chosen_runs(arm, fraction)
    results, paths = list(map(grid.result, runs)), list(map(grid.folder_of, runs))
    guess_accuracies = [each for each in map(_guess_accuracy, paths) if each is not None]
    num_labeled = float(np.mean([result["labeled"] for result in results]))
    file = f"predictions_{grid.config.test_split}.json"
    tests = [_model_scored(grid, path, grid.test, path / file) for path in paths]
    return Cell(
        name=arm.name,
        fraction=fraction,
        uses_unlabeled=grid.config.uses_unlabeled(arm),
        dev=[result["dev"]["accuracy"] for result in results],
        test=np.array([test.correct for test in tests]),
        chosen=settings.as_json(arm.candidates[runs[0].candidate]),
        guess_accuracy=float(np.mean(guess_accuracies)) if guess_accuracies else None,
        real_fraction=num_labeled / len(grid.dataset.labeled("train")),
        warnings=[
            f"Seed {run.seed}. {each}"
            for run, test in zip(runs, tests, strict=True)
            for each in _warnings(grid, run) + test.warnings
        ],
        single_class=any(test.warnings for test in tests),
        test_scores=_mean_scores(tests),
        candidates=[
            {
                "settings": settings.as_json(candidate),
                "dev": grid.result(runs[0]._replace(candidate=index))["dev"]["accuracy"],
            }
            for index, candidate in enumerate(arm.candidates)
        ],
    )


def score_teacher(grid: Grid, arm: Arm, fraction: float) -> Cell | None:
    """The teacher of each of the cell's runs, if they have one."""
    runs, task = grid.chosen_runs(arm, fraction), grid.dataset.task
    if not grid.run_config(runs[0]).teacher:
        return None
    dev, test, counts = [], [], []
    for run in runs:
        config = grid.run_config(run)
        split = label_split(config, grid.dataset)
        file = grid.folder_of(run) / f"teacher_{grid.config.test_split}.json"
        guesses = Teacher(config, grid.dataset, split, grid.towers).guesses(
            grid.dev + grid.test, file
        )
        on_dev, on_test = np.split(guesses, [len(grid.dev)])
        dev.append(float(_scored(grid, grid.dev, task.decide(on_dev)).correct.mean()))
        test.append(_scored(grid, grid.test, task.decide(on_test)))
        counts.append(len(split.labeled))
    return Cell(
        name=f"teacher of {arm.name}",
        fraction=fraction,
        uses_unlabeled=True,  # which keeps it from being a baseline
        dev=dev,
        test=np.array([each.correct for each in test]),
        real_fraction=float(np.mean(counts)) / len(grid.dataset.labeled("train")),
        test_scores=_mean_scores(test),
    )


def score_starting_model(grid: Grid) -> Cell | None:
    """The model in `init_from` without further training, if it can already answer the task."""
    config, model = grid.config, grid.start
    if not (model and model.config.task and model.config.task.head_fits(grid.dataset.task)):
        return None
    if config.new_projection or not same_features(model.config, grid.dataset):
        return None
    dev, test = (
        _model_scored(grid, str(config.init_from), examples, grid.folder / f"untouched_{name}.json")
        for name, examples in (("dev", grid.dev), (config.test_split, grid.test))
    )
    return Cell(
        name="pre-trained only",
        fraction=0,
        uses_unlabeled=False,
        dev=[float(dev.correct.mean())],
        test=np.tile(test.correct, (len(grid.seeds), 1)),
        warnings=test.warnings,
        single_class=bool(test.warnings),
        test_scores=test.scores,
    )


def _mean_scores(by_seed: Sequence[_Scored]) -> dict[str, float]:
    return {n: float(np.mean([each.scores[n] for each in by_seed])) for n in by_seed[0].scores}


def _model_scored(
    grid: Grid, model: epath.PathLike, examples: Sequence[Example], saved_in: epath.Path
) -> _Scored:
    arguments = grid.dataset, examples, grid.config.precision, grid.towers
    return _scored(grid, examples, predicted_once(saved_in, model, *arguments))


def _scored(grid: Grid, examples: Sequence[Example], predicted: Sequence[Label]) -> _Scored:
    dataset, labels = grid.dataset, [each.label for each in examples]
    warnings = []
    if len(set(predicted)) == 1 and len(set(labels)) > 1:
        answer = dataset.task.text(predicted[0])
        predicts = f"a single class, {answer!r}," if answer else "no class"
        warnings.append(
            f"The model predicts {predicts} for every row of {grid.config.test_split}, so its "
            "score shows only how common that answer is."
        )
    scores = {
        "macro_f1": class_scores(examples, predicted, dataset.task.classes)["macro_f1"] or 0.0,
        "consistency": score(examples, predicted, dataset.task)["consistency"],
    }
    return _Scored(dataset.task.credit(labels, predicted), warnings, scores)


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
