"""Predictions for one row or a whole table, and the CSV file that `predict` writes."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.tables.formats import Source
from mixmatch_jax.data.tables.opening import open_table, with_inputs
from mixmatch_jax.data.tables.table import Entry, Table
from mixmatch_jax.data.tables.writing import Value, table_kind
from mixmatch_jax.inference.arguments import rows_from_arguments
from mixmatch_jax.inference.classifier import Classifier, load
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import NONE_OF_THE_CLASSES, SOFT, Task

_MAX_ANSWERS_SHOWN = 100


class Prediction(NamedTuple):
    """A row with its predicted class and each class's probability.

    Attributes:
        prediction: the class's name. Several classes are joined by the model's label separator.
        problem: why the row could not be used, if `drop_missing` skipped it. Its prediction and
            probabilities are then empty.
    """

    id: str
    sentence: str
    images: tuple[str, ...]
    prediction: str
    probabilities: dict[str, float]
    problem: str | None = None


def predict(
    model: epath.PathLike | Classifier,
    sentence: str,
    images: Sequence[epath.PathLike],
    options: Options | None = None,
    precision: str = "auto",
) -> Prediction:
    """Classifies one sentence with its image files. To predict often, `load` the model first."""
    options = dataclasses.replace(options or Options(), drop_missing=False)
    names = tuple(map(os.fspath, images))
    [sentence] = rows_from_arguments([sentence], [names]).sentences
    folder = folders.as_path(options.images or ".")
    table = Table("predict", folder, Columns(), [Entry("--images", "1", sentence, names)])
    model = _loaded(model, options, precision)
    return next(_predictions(model, with_inputs(table, options, model), options))


def predict_table(
    model: epath.PathLike | Classifier,
    source: Source,
    options: Options | None = None,
    precision: str = "auto",
) -> list[Prediction]:
    """Classifies each row of a table, in order. Its labels, groups and splits are not read."""
    options = options or Options()
    return list(stream_predictions(_loaded(model, options, precision), source, options))


def stream_predictions(model: Classifier, source: Source, options: Options) -> Iterator[Prediction]:
    """Like `predict_table`, but yields the rows as they are computed, to bound the memory."""
    return _predictions(model, open_table(source, options, model, labels=False), options)


def _loaded(model: epath.PathLike | Classifier, options: Options, precision: str) -> Classifier:
    if isinstance(model, Classifier):
        return model
    return load(model, extractor=options.extractor, precision=precision)


def _predictions(model: Classifier, table: Table, options: Options) -> Iterator[Prediction]:
    rows = itertools.chain.from_iterable(
        e.probabilities for e in model.table_outputs(table, options)
    )
    for entry in table.entries:
        if entry.gap:
            yield Prediction(entry.id, entry.sentence, entry.images, "", {}, entry.gap)
            continue
        row = next(rows)
        probabilities = dict(zip(model.classes, row.tolist(), strict=True))
        best = model.task.text(*model.task.decide(row[None]))
        yield Prediction(entry.id, entry.sentence, entry.images, best, probabilities)


def has_many_answers(task: Task) -> bool:
    """Whether there are so many soft answers that only the predicted one's probability is shown."""
    return task.kind == SOFT and len(task.classes) > _MAX_ANSWERS_SHOWN


def prediction_rows(
    predictions: Iterable[Prediction], task: Task, *, problems: bool = False
) -> Iterator[list[Value]]:
    """The header and the cells of each row. With `problems`, a column says why one was skipped."""
    only_best = has_many_answers(task)
    classes = ["prediction"] if only_best else task.classes
    for index, row in enumerate(predictions):
        if index == 0:
            images = [f"image{slot}" for slot in range(len(row.images))]
            scores = [f"p({name})" for name in classes]
            yield ["id", "sentence", *images, "prediction", *scores, *["problem"] * problems]
        names = [row.prediction] if only_best else classes
        numbers = [row.probabilities.get(name, math.nan) for name in names]
        problem = [row.problem or ""] * problems
        yield [row.id, row.sentence, *row.images, row.prediction, *numbers, *problem]


def _is_uncorrected(rows: Iterator[list[str]]) -> bool:
    """Whether a table has the columns of `prediction_rows`, and its probabilities' predictions.

    A further column, or another prediction, may be a user's label.
    """
    header = next(rows)
    start = header.index("prediction")
    scores = header[start + 1 : -1 if header[-1] == "problem" else None]
    inputs = ["id", "sentence", *(f"image{slot}" for slot in range(start - 2))]
    if header[:start] != inputs or not scores or not all(name.startswith("p(") for name in scores):
        return False
    classes, as_one, as_several = [name[2:-1] for name in scores], True, True
    for row in rows:
        prediction, *cells = row[start : start + 1 + len(classes)]
        if len(row) != len(header) or bool(prediction) != any(cells):
            return False
        if prediction and classes != ["prediction"]:
            chances = dict(zip(classes, map(float, cells), strict=True))
            as_one &= chances.get(prediction.casefold()) == max(chances.values())
            as_several = as_several and _lists_the_likely(prediction.casefold(), chances)
    return as_one or as_several


def _lists_the_likely(prediction: str, chances: dict[str, float]) -> bool:
    likely = [re.escape(name) for name, chance in chances.items() if chance > 0.5]
    separator = r"(?:\W+| \w+ )"
    return bool(re.fullmatch(separator.join(likely) or rf"{NONE_OF_THE_CLASSES}|\[]", prediction))


PREDICTIONS = table_kind("predictions that nobody has corrected", _is_uncorrected)
