"""A run's metrics, as JSON Lines and as TensorBoard events."""

import contextlib
import io
import json
import time
from collections.abc import Callable
from typing import Any

from etils import epath

# Not tensorboardX or Flax's writer, which import PyTorch and TensorFlow.
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from mixmatch_jax.runtime import folders, hosts, lease

_METRICS = "metrics.jsonl"
_SECONDS_BETWEEN_REWRITES = 1.0  # Google Cloud Storage's limit for one object

Row = dict[str, Any]


def read_rows(folder: epath.Path) -> list[Row]:
    """The rows of a run's `metrics.jsonl`, apart from any that a kill or a full disk cut short."""
    path, rows = folder / _METRICS, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


class MetricsLog:
    """Appends rows to `metrics.jsonl` and to TensorBoard's events, on the primary host only.

    Earlier rows after the step `resumed_at` are dropped, since the run is about to repeat them.
    """

    def __init__(self, folder: epath.Path, resumed_at: int) -> None:
        self._files: dict[Callable[[Row], bytes], _File | _BucketObject] = {}
        if hosts.is_primary():
            rows = [row for row in read_rows(folder) if row["step"] <= resumed_at]
            # A running TensorBoard reads each file once, in order of name, so this is a new one.
            events = folder / f"tensorboard/events.out.tfevents.{time.time_ns()}"
            kind = _BucketObject if folders.is_remote(folder) else _File
            self._files[_line] = kind(folder / _METRICS, b"".join(map(_line, rows)))
            self._files[_event] = kind(events, _session_start(resumed_at + 1))

    def write(self, step: int, row: Row) -> None:
        for encode, file in self._files.items():
            file.append(encode({"step": step, **row, "time": round(time.time(), 3)}))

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


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _event(row: Row) -> bytes:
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
