"""The predictions and the dev score that a run or a study keeps of its models."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import require
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.scores.metrics import score
from mixmatch_jax.task import Label, label_from_json
from mixmatch_jax.training.records import run_folder
from mixmatch_jax.weights.checkpoints import Checkpoints, DamagedCheckpoint
from mixmatch_jax.weights.saved_model import WEIGHTS_FOLDER, load_model


def predicted_once(
    path: epath.Path,
    model: epath.PathLike,
    dataset: Dataset,
    examples: Sequence[Example],
    precision: str,
    towers: Towers,
) -> list[Label]:
    """Each example's predicted label, kept in `path` so that it is never predicted again."""

    def predict() -> list[Label]:
        probabilities = predict_examples(load_model(model), dataset, examples, precision, towers)
        return dataset.task.decide(probabilities)

    return list(map(label_from_json, computed_once(path, examples, predict)))


def computed_once(
    path: epath.Path, examples: Sequence[Example], compute: Callable[[], Sequence[Any]]
) -> list[Any]:
    """A JSON value for each example, from `path` if that exists. All hosts get the same ones."""
    ids = [example.id for example in examples]
    if hosts.on_any_host(not path.exists()):
        run_folder.write_json(path, dict(zip(ids, compute(), strict=True)))
    kept = folders.read_json(path)
    require(
        kept.keys() == set(ids),
        f"The data has changed since {path} was written; restore it, or choose a new --workdir.",
    )
    return [kept[name] for name in ids]


def dev_accuracies(run: epath.Path, dataset: Dataset, precision: str) -> tuple[float, float] | None:
    """The accuracy on dev that was saved with the run's model, if any, and what it scores now."""
    steps = folders.contents(run / WEIGHTS_FOLDER)
    if not hosts.on_any_host(any(step.name.isdigit() for step in steps)):
        return None
    with contextlib.suppress(DamagedCheckpoint):  # the loop replaces damaged weights
        with Checkpoints(run / WEIGHTS_FOLDER) as saved:
            before = saved.notes(saved.steps[-1])["dev"] if saved.steps else None
        dev, task, now = dataset.labeled("dev"), dataset.task, 0.0
        if before and dev:
            probabilities = predict_examples(load_model(run), dataset, dev, precision)
            now = score(dev, task.decide(probabilities), task)["accuracy"]
        return (before["accuracy"], now) if before else None
    return None
