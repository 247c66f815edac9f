"""The files that `evaluate` can write: its predictions, and the page of mistakes."""

from collections.abc import Iterator, Sequence

from etils import epath

from mixmatch_jax.data.readers.cells import column_name
from mixmatch_jax.data.tables.writing import is_typed, output_table, table_kind, write_table
from mixmatch_jax.inference.mistakes import MISTAKES, PredictedExamples, mistakes_page
from mixmatch_jax.runtime import folders, hosts, outputs
from mixmatch_jax.task import MULTIPLE, SEPARATOR, Task

_HEADER = ["id", "prediction"]


class EvaluationFiles:
    """Checks the output paths when it is created, before the long work, and writes them after it.

    Args:
        predictions: where to write `id,prediction` lines, or None.
        mistakes: where to write the page of mistakes, or None.
        task: the model's task.
        inputs: the files that the command reads, which must not be replaced.
    """

    def __init__(
        self,
        predictions: epath.PathLike | None,
        mistakes: epath.PathLike | None,
        task: Task,
        inputs: Sequence[epath.PathLike | None],
    ) -> None:
        self._task, self._kind = task, _predictions_kind(task)
        self._predictions = folders.as_path(predictions) if predictions else None
        self._mistakes = mistakes
        if predictions:
            output_table(predictions, self._kind, [*inputs, mistakes])
        if mistakes:
            outputs.output_file(mistakes, MISTAKES, [*inputs, predictions])

    def write(self, answers: PredictedExamples, split: str) -> None:
        if not hosts.is_primary():
            return
        if self._predictions:
            ids = [example.id for example in answers.examples]
            rows = zip(ids, map(self._task.text, answers.predictions), strict=True)
            header = [_HEADER] if is_typed(self._predictions) else []  # official scorers take none
            write_table(self._predictions, self._kind, [*header, *rows], mark=False)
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
