"""A run's metrics: their means over some steps, and their log as JSON Lines and for TensorBoard."""

import contextlib
import dataclasses
import io
import json
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import Int

# Not tensorboardX or Flax's writer, which import PyTorch and TensorFlow.
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from mixmatch_jax.data.batching.batches import Sampler
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.errors import Diverged
from mixmatch_jax.methods.base import UNUSED, Metrics
from mixmatch_jax.runtime import folders, hosts, lease
from mixmatch_jax.task import Label, scores_of
from mixmatch_jax.training.step import GUESSES

_METRICS = "metrics.jsonl"
_SECONDS_BETWEEN_REWRITES = 1.0  # Google Cloud Storage's limit for one object
_STEPS_IN_FLIGHT = 2

LogEntry = dict[str, Any]
"""One row of `metrics.jsonl`."""


def read_rows(folder: epath.Path) -> list[LogEntry]:
    """The rows of a run's `metrics.jsonl`, apart from any that a kill or a full disk cut short."""
    path, rows = folder / _METRICS, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


OnMetrics = Callable[[LogEntry], object]


class MetricsLog:
    """Appends rows to `metrics.jsonl` and to TensorBoard's events, on the primary host only.

    Earlier rows after the step `resumed_at` are dropped, since the run is about to repeat them.
    """

    def __init__(
        self, folder: epath.Path, resumed_at: int, on_metrics: OnMetrics | None = None
    ) -> None:
        self._folder, self._on_metrics = folder, on_metrics
        self._files: dict[Callable[[LogEntry], bytes], _File | _BucketObject] = {}
        if hosts.is_primary():
            rows = [row for row in read_rows(folder) if row["step"] <= resumed_at]
            # A running TensorBoard reads each file once, in order of name, so this is a new one.
            events = folder / f"tensorboard/events.out.tfevents.{time.time_ns()}"
            kind = _BucketObject if folders.is_remote(folder) else _File
            self._files[_line] = kind(folder / _METRICS, b"".join(map(_line, rows)))
            self._files[_event] = kind(events, _session_start(resumed_at + 1))

    def write(self, step: int, row: LogEntry) -> None:
        row = {"step": step, **row, "time": round(time.time(), 3)}
        for encode, file in self._files.items():
            file.append(encode(row))
        if self._on_metrics and hosts.is_primary():
            self._on_metrics(row | {"run": str(self._folder)})

    def flush(self) -> None:
        """Call it before saving a checkpoint, as a resumed run will not log those steps again."""
        for file in self._files.values():
            file.flush()


class _File:
    def __init__(self, path: epath.Path, content: bytes) -> None:
        self._path = path
        path.parent.mkdir(exist_ok=True)
        with folders.replacing(path) as draft:
            draft.write_bytes(content)

    def append(self, content: bytes) -> None:
        lease.require_held(self._path)
        with self._path.open("ab") as file:
            file.write(content)

    def flush(self) -> None:
        """Does nothing, since `append` buffers nothing."""


class _BucketObject:
    """A file in a bucket, which can only be rewritten whole. Rows are buffered between rewrites."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        self._path, self._content = path, bytearray(content)
        self._write()

    def append(self, content: bytes) -> None:
        self._content += content
        if time.monotonic() >= self._next_write:
            self._write()

    def flush(self) -> None:
        if self._written < len(self._content):
            time.sleep(max(0, self._next_write - time.monotonic()))
            self._write()

    def _write(self) -> None:
        lease.require_held(self._path)
        self._path.write_bytes(bytes(self._content))
        self._written: int = len(self._content)
        self._next_write: float = time.monotonic() + _SECONDS_BETWEEN_REWRITES


def _line(row: LogEntry) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _event(row: LogEntry) -> bytes:
    event = Event(step=row["step"], wall_time=row["time"])
    for name, value in row.items():
        if isinstance(value, list):
            for index, entry in enumerate(value):
                event.summary.value.add(tag=f"{name}/{index}", simple_value=entry)
        elif name not in ("step", "time"):
            event.summary.value.add(tag=name, simple_value=value)
    return _record(event)


def _session_start(step: int) -> bytes:
    """Makes TensorBoard forget what the run logged from this step on before it was resumed."""
    version = Event(wall_time=time.time(), file_version="brain.Event:2")
    start = Event(wall_time=time.time(), step=step, session_log=SessionLog(status=SessionLog.START))
    return _record(version) + _record(start)


def _record(event: Event) -> bytes:
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()


def withheld_labels(dataset: Dataset, unlabeled: Sequence[Example]) -> list[Label | None]:
    """The label that the data has for each of these examples, or None where it has none."""
    known = {each.id: each.label for each in dataset.split("train")}
    return [known.get(example.id) for example in unlabeled]


def accuracy_of(guesses: Iterable[Label], truth: Iterable[Label | None]) -> dict[str, float]:
    """The mean score of the guessed classes, where a guess was used and the label is known."""
    scores = [
        scores_of(label).get(each, 0)
        for guess, label in zip(guesses, truth, strict=True)
        if label is not None and guess != UNUSED
        for each in scores_of(guess)
    ]
    return {"guess_accuracy": float(np.mean(scores))} if scores else {}


@dataclasses.dataclass(frozen=True)
class GuessScorer:
    """Looks up which unlabelled rows were in each batch, to score the steps' guesses for them.

    This happens on the host, for the log only. Withheld labels never enter a training step.
    """

    sampler: Sampler
    truth: Sequence[Label | None]

    def __call__(self, guesses: dict[int, Int[np.ndarray, " batch"]]) -> dict[str, float]:
        """`guesses` maps the index of a batch to the classes that were guessed for its rows."""
        truth = [self.truth[row] for index in guesses for row in self.sampler.rows(index)]
        return accuracy_of(np.concatenate(list(guesses.values())).tolist(), truth)


class RunningMeans:
    """Collects each step's metrics, checks that they are finite, and measures the speed.

    Metrics are read from the device two steps late, so that it always has a step queued.
    """

    def __init__(self, examples_per_step: int, score_guesses: GuessScorer | None = None) -> None:
        self._score_guesses = score_guesses
        self._guesses: dict[int, np.ndarray] = {}
        self._examples_per_step = examples_per_step
        self._in_flight: list[tuple[int, Metrics]] = []
        self._arrived: list[dict[str, np.ndarray]] = []
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self._timed_steps = time.perf_counter(), 0

    def add(self, step: int, metrics: Metrics) -> None:
        self._in_flight.append((step, metrics))
        self._timed_steps += 1
        self.wait(leaving=_STEPS_IN_FLIGHT)

    def wait(self, leaving: int = 0) -> None:
        """Waits for all but the newest `leaving` steps. Raises `Diverged` if one was not finite."""
        while len(self._in_flight) > leaving:
            step, metrics = self._in_flight.pop(0)
            values = {name: np.asarray(value) for name, value in metrics.items()}
            for name in ("loss", "gradient_norm"):
                if not np.isfinite(values[name]):
                    raise Diverged(f"The {name.replace('_', ' ')} is {values[name]} at step {step}")
            if GUESSES in values:
                self._guesses[step - 1] = values.pop(GUESSES)
            self._arrived.append(values)

    def take_means(self) -> LogEntry:
        """The means since the last call, as a row for the metrics log."""
        self.wait()
        means = jax.tree.map(lambda *values: np.mean(values, axis=0).tolist(), *self._arrived)
        rate = self._timed_steps * self._examples_per_step / (time.perf_counter() - self._since)
        if self._score_guesses and self._guesses:
            means |= self._score_guesses(self._guesses)
        self._arrived, self._guesses = [], {}
        self.restart_clock()
        return {"loss": means["loss"], **means, "examples_per_second": round(rate, 1)}
