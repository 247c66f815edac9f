"""Scoring a saved model on a store or a table, and writing its predictions and mistakes."""

import dataclasses
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.subsets import Parts, read_parts
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.data.tables.cells import column_name
from mixmatch_jax.data.tables.formats import Source, path_of
from mixmatch_jax.data.tables.labels import class_name, plain_number, quoted
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.tables.writing import is_typed, output_table, table_kind, write_table
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.errors import require
from mixmatch_jax.inference.classifier import load, with_token_limit
from mixmatch_jax.inference.mistakes import (
    MISTAKES,
    Outlines,
    PredictedExamples,
    detected_outlines,
    mistakes_page,
    stored_outlines,
)
from mixmatch_jax.inference.predictor import predict_examples, task_of
from mixmatch_jax.runtime import folders, hosts, outputs
from mixmatch_jax.scores.report import score_report
from mixmatch_jax.task import MULTIPLE, SEPARATOR, SOFT, Task, map_classes, scores_of
from mixmatch_jax.weights.saved_model import LABELED_ROWS, SEEN_LABELS, SavedModel, load_model

_HEADER = ["id", "prediction"]

logger = logging.getLogger(__name__)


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
    """Scores a model on a store's split: accuracy with its interval, F1 and per-class scores.

    Args:
        model: a model's folder.
        data: a folder written by `prepare`, or None for generated NLVR-style examples.
        split: the name of one of its splits. One without labels is predicted, but not scored.
        output: where to write `identifier,prediction` lines, as official scorers read them.
        mistakes: where to write an HTML page of the most confident mistakes.
        subsets: NLVR2's files of subsets, such as balanced_dev.json. Each is also scored by itself.
        phenomena: NLVR2's file of sentences tagged by linguistic phenomenon, to score each tag.
        precision: float32, bfloat16, int8 or auto.
        max_tokens: cuts sentences to this many tokens. Unset, the limit that it was trained with.
    """
    saved = with_token_limit(load_model(model), max_tokens)
    scorer = _Scorer(saved, output, mistakes, inputs=[*subsets, phenomena])
    dataset = load_dataset(data)
    classes, examples = _relabeled(dataset.split(split), dataset.task.classes, scorer.task)
    parts = read_parts(examples, subsets, phenomena)
    relabeled_task = dataclasses.replace(dataset.task, classes=scorer.task.classes)
    dataset = dataclasses.replace(dataset, task=relabeled_task)
    chunks = [predict_examples(saved, dataset, examples, precision, Towers(precision))]
    pictures, outlines = dataset.pictures, stored_outlines(dataset)
    return scorer.score(dataset, split, examples, classes, chunks, pictures, outlines, parts)


def evaluate_table(
    model: epath.PathLike,
    table: Source,
    split: str | None = None,
    options: Options | None = None,
    *,
    output: epath.PathLike | None = None,
    mistakes: epath.PathLike | None = None,
    **loading: Any,
) -> dict[str, Any]:
    """Like `evaluate`, for a table of raw sentences and pictures. `loading` is passed to `load`.

    Without a `split`, the table's test rows are scored, or else its dev rows, or else all.
    """
    options = options or Options()
    classifier = load(model, extractor=options.extractor, **loading)
    scorer = _Scorer(classifier.saved, output, mistakes, inputs=[path_of(table), options.features])
    chosen = split or ""

    def splits(table: Table) -> Collection[str]:
        nonlocal chosen
        present = sorted({entry.split for entry in table.entries} - {""})
        chosen = _split_to_score(table.name, present, split)
        wanted = present if chosen == "all" else [chosen]
        entries = (entry for entry in table.entries if entry.split in (*wanted, ""))
        require(
            any(entry.label is not None or entry.problem for entry in entries),
            f"{table.name} has no label to score in {chosen}; check --label_column and --split.",
        )
        return wanted

    opened = open_table(table, options, classifier, splits=splits)
    classes, examples = _relabeled(opened.examples, opened.classes, scorer.task)
    chunks = (each.probabilities for each in classifier.table_outputs(opened, options))
    pictures = {} if options.features else opened.pictures
    outlines = detected_outlines(classifier.picture_encoder, pictures, options.prediction_cache())
    scores = scorer.score(opened, chosen, examples, classes, chunks, pictures, outlines, {})
    return scores | {"dropped": len(opened.entries) - len(examples)}


def _split_to_score(table: str, present: Sequence[str], asked: str | None) -> str:
    """The split's name, where "all" stands for the whole table."""
    if asked is not None:
        require(
            asked in (*present, "all"), f"{table} has no split {asked!r}; it has {quoted(present)}."
        )
        return asked
    tests = [name for name in present if name.startswith("test")]
    require(len(tests) < 2, f"{table} has {quoted(tests)}; choose with --split.")
    return next(name for name in (*tests, "dev", "all") if name in (*present, "all"))


def _relabeled(
    examples: Sequence[Example], data_classes: Sequence[str], task: Task
) -> tuple[tuple[str, ...], list[Example]]:
    """Translates the examples' labels from indices of `data_classes` to the model's indices.

    Returns all the classes, which are the model's and then those that it lacks, and the examples.
    A name matches a model's class if it is the same, or else the same once both are tidied.
    """

    def tidied(name: str) -> str:
        return plain_number(class_name(name))

    used = sorted({index for example in examples for index in scores_of(example.label)})
    names = [data_classes[index] for index in used]
    alike = {tidied(name): name for name in task.classes if name not in names}
    names = [name if name in task.classes else alike.get(tidied(name), name) for name in names]
    unknown = [name for name in names if name not in task.classes]
    if unknown and task.kind != SOFT:  # in VQA, people always give some answers that no model has
        logger.warning(
            f"The model lacks the classes {quoted(unknown, 20)}; their rows count as wrong."
        )
    indices = {name: index for index, name in enumerate([*task.classes, *unknown])}
    new_index = {old: indices[name] for old, name in zip(used, names, strict=True)}

    def relabeled(example: Example) -> Example:
        if example.label is None:
            return example
        return dataclasses.replace(example, label=map_classes(example.label, new_index))

    return (*task.classes, *unknown), list(map(relabeled, examples))


def _leaks(model: SavedModel, answers: PredictedExamples, data: Dataset | Table) -> dict[str, Any]:
    """Counts the scored rows that are, or are related to, rows whose labels trained the model.

    Each figure is None if the model's folder has no record of those.
    """
    if not (record := model.records.get(LABELED_ROWS) or model.records.get(SEEN_LABELS)):
        return dict.fromkeys(["trained_on", "related_to_training", "accuracy_on_unrelated"])
    seen, task = SeenLabels.from_json(record), task_of(model)
    scored = {row: each for row, each in enumerate(answers.examples) if each.label is not None}
    related = {each.group for each in seen.relatives_among(answers.examples, data)}
    others = [row for row, each in scored.items() if each.group not in related]
    credits = task.credit(
        [scored[r].label for r in others], [answers.predictions[r] for r in others]
    )
    return {
        "trained_on": len(seen.copies_among(answers.examples, data)),
        "related_to_training": len(scored) - len(others),
        "accuracy_on_unrelated": float(credits.mean()) if others else None,
    }


class _Scorer:
    """Scores a model, and writes its predictions to `output` and its `mistakes`, if they are given.

    Those paths are checked when it is created, before the long work. Neither may be among the
    `inputs` that the command reads.
    """

    def __init__(
        self,
        model: SavedModel,
        output: epath.PathLike | None,
        mistakes: epath.PathLike | None,
        inputs: Sequence[epath.PathLike | None],
    ) -> None:
        self._model, self.task = model, task_of(model)
        self._output = folders.as_path(output) if output else None
        self._kind, self._mistakes = _predictions_kind(self.task), mistakes
        if output:
            output_table(output, self._kind, [*inputs, mistakes])
        if mistakes:
            outputs.output_file(mistakes, MISTAKES, [*inputs, output])

    def score(
        self,
        data: Dataset | Table,
        split: str,
        examples: Sequence[Example],
        classes: Sequence[str],
        chunks: Iterable[Float[np.ndarray, "rows classes"]],
        pictures: Mapping[str, Any],
        outlines: Outlines,
        parts: dict[str, Parts],
    ) -> dict[str, Any]:
        """`chunks` are the examples' probabilities, a few rows at a time."""
        decisions, confidences, kept = [], [], []
        for chunk in chunks:
            decisions += self.task.decide(chunk)
            confidences.append(self.task.confidence(chunk))
            if self.task.kind == MULTIPLE:  # They are large, and no other task's scores need them.
                kept.append(chunk)
        answers = PredictedExamples(
            examples, classes, decisions, np.concatenate(confidences), pictures, outlines
        )
        if hosts.is_primary():
            self._write(answers, split)
        probabilities = np.concatenate(kept) if kept else None
        scores = score_report(examples, classes, decisions, probabilities, self.task, split, parts)
        return scores | _leaks(self._model, answers, data)

    def _write(self, answers: PredictedExamples, split: str) -> None:
        if self._output:
            ids = [example.id for example in answers.examples]
            rows = zip(ids, map(self.task.text, answers.predictions), strict=True)
            header = [_HEADER] if is_typed(self._output) else []  # official scorers take none
            write_table(self._output, self._kind, [*header, *rows], mark=False)
        if self._mistakes:
            with outputs.writing(self._mistakes, MISTAKES) as file:
                file.write(mistakes_page(answers, split).encode())


def _predictions_kind(task: Task) -> outputs.OutputKind:
    """A CSV file has no header, so an earlier one is recognised by its class names."""
    known = {column_name(name) for name in [*task.classes, task.text(())]}

    def is_prediction(cell: str) -> bool:
        names = cell.split(task.separator or SEPARATOR) if task.kind == MULTIPLE else [cell]
        return known.issuperset(map(column_name, names))

    def holds_predictions(rows: Iterator[list[str]]) -> bool:
        return all(row == _HEADER or (len(row) == 2 and is_prediction(row[1])) for row in rows)

    return table_kind("this model's predictions", holds_predictions)
