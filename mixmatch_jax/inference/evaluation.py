"""Scoring a saved model on prepared data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.inference.batched import predict_examples, task_of
from mixmatch_jax.inference.breakdown import class_scores, read_parts, score_parts
from mixmatch_jax.inference.csv_output import as_csv
from mixmatch_jax.inference.mistakes import mistakes_page
from mixmatch_jax.inference.scoring import predicts_single_class, score
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.sources import load_dataset
from mixmatch_jax.weights.saved_model import load_model


def evaluate(
    model: epath.PathLike,
    data: epath.PathLike | None,
    split: str = "dev",
    *,
    output: epath.PathLike | None = None,
    mistakes: epath.PathLike | None = None,
    subsets: Sequence[epath.PathLike] = (),
    phenomena: epath.PathLike | None = None,
    precision: str = "auto",
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Accuracy, consistency and each class's scores, where the split has labels.

    Args:
        model: a run's folder or a converted model.
        data: a folder written by `prepare`, or None for the generated pairs.
        split: the name of one of its splits.
        output: where to write the official `identifier,prediction` CSV.
        mistakes: where to write an HTML page of the most confident mistakes.
        subsets: annotation files whose examples are also scored by themselves.
        phenomena: NLVR2's file of sentences tagged by linguistic phenomenon.
        precision: float32, bfloat16 or auto.
        max_tokens: where to cut sentences. Unset, where the model's training did.
    """
    table = folders.output_file(output, [*subsets, phenomena]) if output else None
    page = folders.output_file(mistakes, [*subsets, phenomena, output]) if mistakes else None
    saved = load_model(model)
    saved = dataclasses.replace(saved, max_tokens=max_tokens or saved.max_tokens)
    classes = task_of(saved).classes
    dataset = _with_classes(load_dataset(data), classes)
    examples = dataset.split(split)
    parts = read_parts(examples, subsets, phenomena)

    probabilities = predict_examples(saved, dataset, examples, precision)
    predictions = probabilities.argmax(-1)
    if table and hosts.is_primary():
        rows = zip((each.id for each in examples), (classes[i] for i in predictions), strict=True)
        folders.write_text(table, as_csv(rows))
    if page and hosts.is_primary():
        folders.write_text(page, mistakes_page(dataset, split, probabilities))
    scores = score(examples, predictions, len(classes))
    return {
        "split": split,
        "examples": len(examples),
        "scored": sum(example.label is not None for example in examples),
        **scores,
        "single_class": predicts_single_class(scores, classes),
        **class_scores(examples, predictions, classes),
        **{kind: score_parts(examples, predictions, each) for kind, each in parts.items()},
    }


def _with_classes(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """A table that was prepared by itself may lack some of the model's classes."""
    own = dataset.task.classes
    if own == classes or not set(own) <= set(classes):
        return dataset
    labels: dict[int | None, int] = {old: classes.index(name) for old, name in enumerate(own)}
    return dataclasses.replace(
        dataset,
        task=dataclasses.replace(dataset.task, classes=classes),
        splits={
            name: [dataclasses.replace(each, label=labels.get(each.label)) for each in split]
            for name, split in dataset.splits.items()
        },
    )
