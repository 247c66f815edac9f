"""Answering concurrent requests in batches, with whichever model a folder holds now."""

import collections
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import pandas
from etils import epath

from mixmatch_jax.data.tables.cells import column_name
from mixmatch_jax.errors import Problems, some_of
from mixmatch_jax.inference.arguments import INPUT
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.inference.prediction import as_json
from mixmatch_jax.web.hosting import busy
from mixmatch_jax.weights.saved_model import SavedModel, version_of

MAX_ROWS_WAITING, _ROWS_PER_BATCH = 1024, 64
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_STOP = 0.5, 10
# Clients that were just answered get this share of a batch's time to ask again. Else they would
# stay split into small batches that take turns.
_LINGER, _MOST_SECONDS_TO_LINGER = 0.03, 0.05

logger = logging.getLogger(__name__)


class Row(NamedTuple):
    """`cells` are those of the model's further columns, by their names."""

    sentence: str | None
    images: Sequence[bytes | None]
    cells: Mapping[str, Any] = {}


class _Job(NamedTuple):
    rows: Sequence[Row]
    answers: Future[list[dict[str, Any]]]


class Batcher:
    """Runs the model on one thread, and watches its folder on another.

    Args:
        read: reads the model in `folder`.
        start: loads the first model's towers.

    Attributes:
        model: None until the first is compiled.
        failure: why there is no first model, if it could not be loaded.
    """

    def __init__(
        self,
        folder: epath.Path,
        read: Callable[[], SavedModel],
        start: Callable[[SavedModel], Classifier],
        target_accuracy: float,
    ) -> None:
        self.model: Classifier | None = None
        self.failure: Exception | None = None
        self._folder, self._read, self._target = folder, read, target_accuracy
        self._version, first = version_of(folder), read()
        self._jobs, self._changed = collections.deque[_Job](), threading.Condition()
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._watch, args=[lambda: start(first)], daemon=True),
            threading.Thread(target=self._work, daemon=True),
        ]

    def __enter__(self) -> "Batcher":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._changed:
            self._changed.notify()
        for thread in self._threads:
            thread.join(_SECONDS_TO_STOP)  # the requests are answered, but a download may take long

    @property
    def is_running(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def submit(self, rows: Sequence[Row]) -> Future[list[dict[str, Any]]]:
        if not self.model:
            raise busy("The model is still being loaded")
        with self._changed:
            if len(rows) + sum(len(job.rows) for job in self._jobs) > MAX_ROWS_WAITING:
                raise busy(f"The queue of {MAX_ROWS_WAITING:,} rows is full")
            self._jobs.append(job := _Job(rows, Future()))
            self._changed.notify()
        return job.answers

    def _work(self) -> None:
        while batch := self._next_batch():
            start = time.monotonic()
            self._answer([job for job in batch if job.answers.set_running_or_notify_cancel()])
            self._linger(len(batch), _LINGER * (time.monotonic() - start))

    def _next_batch(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._stopping.is_set())
            batch: list[_Job] = []
            while self._jobs and sum(len(job.rows) for job in batch) < _ROWS_PER_BATCH:
                batch.append(self._jobs.popleft())
            return batch

    def _linger(self, answered: int, seconds: float) -> None:
        with self._changed:
            expected = answered + len(self._jobs)
            seconds = min(seconds, _MOST_SECONDS_TO_LINGER)
            self._changed.wait_for(lambda: len(self._jobs) >= expected, seconds)

    def _answer(self, jobs: Sequence[_Job]) -> None:
        """A batch that fails is halved, until each error is with the request that caused it."""
        model, rows = self.model, [row for job in jobs for row in job.rows]
        assert model
        try:
            images = [row.images for row in rows]
            answers = iter(model.answers(_texts(rows, model), images, self._target))
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].answers.set_exception(error)
            elif jobs:
                self._answer(jobs[: len(jobs) // 2])
                self._answer(jobs[len(jobs) // 2 :])
            return
        for job in jobs:
            job.answers.set_result([as_json(next(answers), model.task) for _ in job.rows])

    def _watch(self, first: Callable[[], Classifier]) -> None:
        try:
            self.model = model = first().warmed_up()
        except Exception as error:
            self.failure = error
            return
        logger.info(f"Ready: {model.task}.")
        while not self._stopping.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                if (version := version_of(self._folder)) == self._version:
                    continue
                self._version = version  # one that fails is not tried again
                later = model.replaced_by(self._read())
                compiled = later.predictor is model.predictor
                self.model = model = later if compiled else later.warmed_up()
                logger.info(f"Now serving the new model in {self._folder}.")
            except Exception as error:
                logger.warning(f"The earlier model stays in use: {error}")


def _texts(rows: Sequence[Row], model: Classifier) -> Any:
    """The sentences or, for a model with further columns, a DataFrame. An absent cell is empty."""
    first, fields = (model.config.columns or {}).get("sentence"), model.config.fields
    named, problems = [*filter(None, [first]), *fields], Problems()
    cells = [{column_name(name): value for name, value in row.cells.items()} for row in rows]
    for index, row in enumerate(cells):
        if unknown := [name[:80] for name in row if name not in named]:
            known = some_of(list(dict.fromkeys(["sentence", "images", *named])), 30)
            problem = f"the model reads no {some_of(unknown)}; it reads {known}"
            problems.add(f"row {index}", problem, index)
    problems.require_none(INPUT)
    sentences = [row.sentence or own.get(first or "") for row, own in zip(rows, cells, strict=True)]
    if not fields:
        return sentences
    columns = {first or "": sentences} | {name: [row.get(name) for row in cells] for name in fields}
    return pandas.DataFrame(columns, dtype=object)
