"""Predictions for one row or a whole table, and the CSV file that `predict` writes."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.tables.cells import column_name
from mixmatch_jax.data.tables.formats import Source
from mixmatch_jax.data.tables.opening import open_table, with_inputs
from mixmatch_jax.data.tables.table import Entry, Table
from mixmatch_jax.data.tables.writing import Value, table_kind
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.heads.review import TARGET_ACCURACY, require_target
from mixmatch_jax.inference.arguments import rows_from_arguments
from mixmatch_jax.inference.classifier import Answer, Classifier, load
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import NONE_OF_THE_CLASSES, SOFT, Task

_MAX_ANSWERS_SHOWN = 100
_REVIEW = ("confidence", "review")


class Prediction(NamedTuple):
    """A row with its predicted class and each class's probability.

    Attributes:
        prediction: the class's name. Several classes are joined by the model's label separator.
        problem: why the row could not be used, if `drop_missing` skipped it. Its prediction and
            probabilities are then empty, and its confidence is NaN.
        confidence: with `review`, as in `Answer`.
    """

    id: str
    sentence: str
    images: tuple[str, ...]
    prediction: str
    probabilities: dict[str, float]
    problem: str | None = None
    confidence: float = math.nan
    review: bool = True


def predict(
    model: epath.PathLike | Classifier,
    sentence: str,
    images: Sequence[epath.PathLike],
    options: Options | None = None,
    precision: str = "auto",
    target_accuracy: float = TARGET_ACCURACY,
) -> Prediction:
    """Classifies one sentence with its image files. To predict often, `load` the model first."""
    options = dataclasses.replace(options or Options(), drop_missing=False)
    names = tuple(map(os.fspath, images))
    [sentence] = rows_from_arguments([sentence], [names]).sentences
    folder = folders.as_path(options.images or ".")
    table = Table("predict", folder, Columns(), [Entry("--images", "1", sentence, names)])
    model = _loaded(model, options, precision)
    require(
        not model.config.fields,
        f"The model also reads {some_of(model.config.fields)}; give it a table.",
    )
    return next(predictions_of(model, with_inputs(table, options, model), options, target_accuracy))


def predict_table(
    model: epath.PathLike | Classifier,
    source: Source,
    options: Options | None = None,
    precision: str = "auto",
    target_accuracy: float = TARGET_ACCURACY,
) -> list[Prediction]:
    """Classifies each row of a table, in order. Its labels, groups and splits are not read."""
    options = options or Options()
    model = _loaded(model, options, precision)
    return list(stream_predictions(model, source, options, target_accuracy))


def stream_predictions(
    model: Classifier, source: Source, options: Options, target_accuracy: float = TARGET_ACCURACY
) -> Iterator[Prediction]:
    """Like `predict_table`, but yields the rows as they are computed, to bound the memory."""
    table = open_table(source, options, model, labels=False)
    return predictions_of(model, table, options, target_accuracy)


def _loaded(model: epath.PathLike | Classifier, options: Options, precision: str) -> Classifier:
    if isinstance(model, Classifier):
        return model
    return load(model, extractor=options.extractor, precision=precision)


def predictions_of(
    model: Classifier, table: Table, options: Options, target_accuracy: float
) -> Iterator[Prediction]:
    require_target(target_accuracy)
    parts = model.table_outputs(table, options)
    answers = (answer for each in parts for answer in model.answers_of(each, target_accuracy))
    for entry in table.entries:
        row = entry.id, entry.sentence, entry.images
        yield (
            Prediction(*row, "", {}, entry.gap)
            if entry.gap
            else Prediction(*row, **next(answers)._asdict())
        )


def as_json(answer: Answer | Prediction, task: Task) -> dict[str, Any]:
    """One row's answer, as `predict` prints it and `serve` returns it."""
    shown = [answer.prediction] if has_many_answers(task) else task.classes
    fields = {name: getattr(answer, name) for name in Answer._fields}
    return fields | {"probabilities": {name: answer.probabilities[name] for name in shown}}


def has_many_answers(task: Task) -> bool:
    """Whether there are so many soft answers that only the predicted one's probability is shown."""
    return task.kind == SOFT and len(task.classes) > _MAX_ANSWERS_SHOWN


def prediction_rows(
    predictions: Iterable[Prediction], task: Task, *, problems: bool = False, id_heading: str = "id"
) -> Iterator[list[Value]]:
    """The header and the cells of each row. With `problems`, a column says why one was skipped.

    The id comes once more under the table's own heading, by which the two can be joined.
    """
    only_best = has_many_answers(task)
    classes = ["prediction"] if only_best else task.classes
    for index, row in enumerate(predictions):
        if index == 0:
            images = [f"image{slot}" for slot in range(len(row.images))]
            scores = [f"p({name})" for name in classes]
            header = ["id", "sentence", *images, "prediction", *scores, *["problem"] * problems]
            header += _REVIEW
            own_id = [id_heading] * (column_name(id_heading) not in header)
            yield [*header, *own_id]
        names = [row.prediction] if only_best else classes
        numbers = [row.probabilities.get(name, math.nan) for name in names]
        problem = [row.problem or ""] * problems
        inputs = [row.id, row.sentence, *row.images]
        yield [
            *inputs,
            row.prediction,
            *numbers,
            *problem,
            row.confidence,
            row.review,
            *[row.id] * len(own_id),
        ]


def _is_uncorrected(rows: Iterator[list[str]]) -> bool:
    """Whether a table has the columns of `prediction_rows`, and its probabilities' predictions.

    A further column, or another prediction, may be a user's label.
    """
    header = next(rows)
    start = header.index("prediction")
    has_own_id = header[-2:-1] == [_REVIEW[-1]]
    after = header[start + 1 : len(header) - has_own_id]
    scores = [name for name in after if name not in ("problem", *_REVIEW)]
    inputs = ["id", "sentence", *(f"image{slot}" for slot in range(start - 2))]
    if header[:start] != inputs or not scores or not all(name.startswith("p(") for name in scores):
        return False
    classes, as_one, as_several = [name[2:-1] for name in scores], True, True
    for row in rows:
        prediction, *cells = row[start : start + 1 + len(classes)]
        if len(row) != len(header) or bool(prediction) != any(cells):
            return False
        if has_own_id and row[-1] != row[0]:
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
