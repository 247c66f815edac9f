"""Scoring a saved model on prepared data."""

import csv
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax import folders
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.sources import load_dataset
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.models.config import Compute
from mixmatch_jax.training import hosts
from mixmatch_jax.training.mesh import Layout
from mixmatch_jax.training.precision import compute_dtype
from mixmatch_jax.training.prediction import Predictor, pool_for
from mixmatch_jax.training.scoring import predicts_single_class, score
from mixmatch_jax.training.starting_point import require_same_features
from mixmatch_jax.weights.saved_model import SavedModel, load_model


def evaluate(
    model: epath.PathLike,
    data: epath.PathLike | None,
    split: str = "dev",
    *,
    output: epath.PathLike | None = None,
    precision: str = "auto",
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Accuracy and consistency, where the split has labels.

    Args:
        model: a run's folder or a converted model.
        data: a folder written by `prepare`, or None for the generated pairs.
        split: the name of one of its splits.
        output: where to write the official `identifier,prediction` CSV.
        precision: float32, bfloat16 or auto.
        max_tokens: where to cut sentences. Unset, where the model's training did.
    """
    target = _checked_target(output) if output else None
    dataset = load_dataset(data)
    examples = dataset.split(split)
    saved = load_model(model)
    saved = dataclasses.replace(saved, max_tokens=max_tokens or saved.max_tokens)
    predictions = predict_examples(saved, dataset, examples, precision).argmax(-1)
    classes = dataset.task.classes
    if target and hosts.is_primary():
        lines = io.StringIO()
        rows = zip(
            (example.id for example in examples), (classes[i] for i in predictions), strict=True
        )
        csv.writer(lines, lineterminator="\n").writerows(rows)
        folders.write_text(target, lines.getvalue())
    scores = score(examples, predictions, len(classes))
    return {
        "split": split,
        "examples": len(examples),
        "scored": sum(example.label is not None for example in examples),
        **scores,
        "single_class": predicts_single_class(scores, classes),
    }


def predict_examples(
    model: SavedModel, dataset: Dataset, examples: Sequence[Example], precision: str = "auto"
) -> Float[np.ndarray, "examples classes"]:
    """Each example's class probabilities."""
    task = model.config.task
    if task is None:
        raise UserError("The model has no classification head; fine-tune it with `train` first.")
    require_same_features(model.config, dataset.feature_size)
    require(
        task.answers(dataset.task),
        f"The model classifies {task}, but the data has {dataset.task}; fine-tune it on this data.",
    )
    layout = Layout()
    blueprint = Classifier.blueprint(
        model.config, Compute(compute_dtype(precision, model.config.architecture.width))
    )
    pool = pool_for(model, examples, dataset, "evaluated")
    return Predictor(blueprint, layout).probabilities(layout.move(model.weights), pool)


def _checked_target(output: epath.PathLike) -> epath.Path:
    """Fails before the work is done, not after."""
    target = folders.as_path(output)
    require(not target.is_dir(), f"{target} is a folder; give --output a file name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
