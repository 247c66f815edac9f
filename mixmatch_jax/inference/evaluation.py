"""Scoring a saved model on prepared data, or on a table."""

import csv
import dataclasses
import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from etils import epath

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.labels import class_name, quoted
from mixmatch_jax.data.readers.spreadsheet import Source, path_of
from mixmatch_jax.data.readers.subsets import Parts, read_parts
from mixmatch_jax.data.readers.survey import classes_of
from mixmatch_jax.data.readers.table import Entries
from mixmatch_jax.data.rows import Rows, as_examples
from mixmatch_jax.errors import require
from mixmatch_jax.inference import tables
from mixmatch_jax.inference.batched import predict_examples, task_of
from mixmatch_jax.inference.breakdown import accuracy_interval, class_scores, score_parts
from mixmatch_jax.inference.csv_output import as_csv
from mixmatch_jax.inference.loading import LABELED_ROWS, load, with_token_limit
from mixmatch_jax.inference.mistakes import MISTAKES, Answers, mistakes_page
from mixmatch_jax.inference.scoring import predicts_single_class, score
from mixmatch_jax.runtime import folders, hosts, outputs
from mixmatch_jax.sources import load_dataset
from mixmatch_jax.weights.saved_model import load_model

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
    """Accuracy with its interval, macro-F1 and each class's scores, where the split has labels.

    Args:
        model: a model's folder.
        data: a folder written by `prepare`, or None for the generated pairs.
        split: the name of one of its splits.
        output: where to write `identifier,prediction` lines, as official scorers read them.
        mistakes: where to write an HTML page of the most confident mistakes.
        subsets: annotation files whose examples are also scored by themselves.
        phenomena: a file of sentences tagged by linguistic phenomenon.
        precision: float32, bfloat16 or auto.
        max_tokens: where to cut sentences. Unset, where the model's training did.
    """
    saved = with_token_limit(load_model(model), max_tokens)
    known = task_of(saved).classes
    files = _Files(output, mistakes, known, [*subsets, phenomena])
    dataset = load_dataset(data)
    names = dataset.task.classes
    used = {each.label for each in dataset.split(split) if each.label is not None}
    classes, indices = _all_classes(known, [names[label] for label in sorted(used)])
    examples = [
        each if each.label is None else dataclasses.replace(each, label=indices[names[each.label]])
        for each in dataset.split(split)
    ]
    parts = read_parts(examples, subsets, phenomena)
    dataset = dataclasses.replace(dataset, task=dataclasses.replace(dataset.task, classes=known))
    shares = predict_examples(saved, dataset, examples, precision)
    answers = Answers(examples, classes, shares.argmax(-1), shares.max(-1), dataset.pictures)
    files.write(answers, split)
    return _scores(answers, known, split, parts)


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
    """The same for a table's rows. `loading` goes to `load`.

    Without a `split`, the table's test rows are scored, or else its dev rows, or else all.
    """
    options = options or Options()
    classifier = load(model, extractor=options.extractor, **loading)
    files = _Files(output, mistakes, classifier.classes, [path_of(table), options.features])
    split, entries = _split_of(tables.read_for(classifier, table, options, labels=True), split)
    require(
        any(entry.label for entry in entries.entries),
        f"{entries.name} has no label to score in {split}; check --label_column and --split.",
    )
    if not {entry.label for entry in entries.entries} <= {None, *classifier.classes}:
        classes_of(entries, options)  # refuses lists and measurements
    checked = tables.checked(entries, options, classifier)
    labels = sorted({entry.label for entry in checked.usable if entry.label})
    classes, indices = _all_classes(classifier.classes, labels)
    examples = [
        dataclasses.replace(each, label=None if each.label is None else indices[labels[each.label]])
        for each in as_examples(checked.usable, checked.rows, labels)
    ]
    seen = _count_trained_on(model, checked.rows)
    best = [
        (each.probabilities.argmax(-1), each.probabilities.max(-1))
        for each in checked.outputs(classifier)
    ]
    predictions, confidences = map(np.concatenate, zip(*best, strict=True))
    pictures = {} if options.features else checked.rows.pictures
    answers = Answers(examples, classes, predictions, confidences, pictures)
    files.write(answers, split)
    counts = {"dropped": len(checked.entries) - len(examples), "trained_on": seen}
    return _scores(answers, classifier.classes, split, {}) | counts


def _split_of(table: Entries, split: str | None) -> tuple[str, Entries]:
    present = sorted({entry.split or "train" for entry in table.entries})
    if split is None:
        held_out = [name for name in present if name.startswith("test")]
        require(len(held_out) < 2, f"{table.name} has {quoted(held_out)}; choose with --split.")
        split = next(iter(held_out), "dev" if "dev" in present else "all")
    if split == "all":
        return split, table
    require(split in present, f"{table.name} has no split {split!r}; it has {quoted(present)}.")
    # A row whose own split could not be read may belong to this one.
    chosen = [e for e in table.entries if (e.split or (split if e.problem else "train")) == split]
    return split, table._replace(entries=chosen)


def _all_classes(
    known: Sequence[str], labels: Collection[str]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The model's classes, then those that it lacks, and each label's index among them."""
    respelled = {class_name(name): index for index, name in enumerate(known)}
    indices = respelled | {name: index for index, name in enumerate(known)}
    new = [name for name in labels if name not in indices and class_name(name) not in indices]
    if new:
        logger.warning(f"The model lacks the classes {quoted(new, 20)}; their rows count as wrong.")
    indices |= {name: index for index, name in enumerate(new, len(known))}
    return (*known, *new), {n: indices[n if n in indices else class_name(n)] for n in labels}


def _count_trained_on(model: epath.PathLike, rows: Rows) -> int | None:
    """None where the model's folder does not say."""
    if not (path := folders.as_path(model) / LABELED_ROWS).exists():
        return None
    labeled = set(folders.read_json(path)["rows"])
    return sum(rows.digest(row) in labeled for row in range(len(rows)))


def _scores(
    answers: Answers, known: Sequence[str], split: str, parts: dict[str, Parts]
) -> dict[str, Any]:
    examples, predictions = answers.examples, answers.predictions
    scores = score(examples, predictions, len(known))
    by_class = class_scores(examples, predictions, answers.classes)
    leading = {name: by_class.pop(name) for name in ["macro_f1"] if by_class}
    if by_class:
        interval = accuracy_interval(examples, predictions)
        leading = {"accuracy": scores["accuracy"], "interval": interval} | leading
    return {
        **leading,
        "split": split,
        "examples": len(examples),
        "scored": sum(example.label is not None for example in examples),
        **scores,
        "single_class": predicts_single_class(scores, known, examples),
        "unknown_classes": list(answers.classes[len(known) :]),
        **by_class,
        **{kind: score_parts(examples, predictions, each) for kind, each in parts.items()},
    }


class _Files:
    """The files to write, checked before the work."""

    def __init__(
        self,
        table: epath.PathLike | None,
        page: epath.PathLike | None,
        classes: Sequence[str],
        inputs: list[Any],
    ) -> None:
        spelled = {as_csv([[name]]) for name in classes}

        def holds_answers(path: epath.Path) -> bool:
            """It has no header, so only the model's own class names can tell."""
            rows = list(csv.reader(outputs.beginning(path).splitlines()))
            whole = rows[: max(1, len(rows) - 1)]  # the last may be cut short
            return all(len(row) == 2 and as_csv([row[1:]]) in spelled for row in whole)

        self._kind = outputs.Kind("this model's predictions", holds_answers)
        self._table = table and outputs.output_file(table, self._kind, [*inputs, page])
        self._page = page and outputs.output_file(page, MISTAKES, [*inputs, table])

    def write(self, answers: Answers, split: str) -> None:
        if self._table and hosts.is_primary():
            names = (answers.classes[index] for index in answers.predictions)
            with outputs.writing(self._table, self._kind) as file:
                file.write(
                    as_csv(zip((e.id for e in answers.examples), names, strict=True)).encode()
                )
        if self._page and hosts.is_primary():
            with outputs.writing(self._page, MISTAKES) as file:
                file.write(mistakes_page(answers, split).encode())
