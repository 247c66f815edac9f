"""A run's metrics, as JSON Lines and as TensorBoard events."""

import contextlib
import io
import json
import time
from typing import Any

from etils import epath

# Not tensorboardX or Flax's writer, which import PyTorch and TensorFlow.
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from mixmatch_jax.runtime import folders, hosts

_METRICS = "metrics.jsonl"

Row = dict[str, Any]


def read_rows(folder: epath.Path) -> list[Row]:
    """Without lines that a kill or a full disk cut short."""
    path, rows = folder / _METRICS, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


class Journal:
    """Rows after `resumed_at` are dropped, since the run is about to repeat those steps."""

    def __init__(self, folder: epath.Path, resumed_at: int) -> None:
        if not hosts.is_primary():
            return
        path = folder / _METRICS
        rows = [row for row in read_rows(folder) if row["step"] <= resumed_at]
        self._files = {
            _line: _GrowingFile(path, b"".join(map(_line, rows))),
            _event: _GrowingFile(
                folder / "tensorboard/events.out.tfevents.0", b"".join(map(_event, rows))
            ),
        }

    def write(self, step: int, row: Row) -> None:
        if hosts.is_primary():
            for encode, file in self._files.items():
                file.append(encode({"step": step, **row, "time": round(time.time(), 3)}))


class _GrowingFile:
    def __init__(self, path: epath.Path, content: bytes) -> None:
        self._path, self._content = path, bytearray(content)
        path.parent.mkdir(exist_ok=True)
        with folders.replacing(path) as draft:
            draft.write_bytes(content)

    def append(self, content: bytes) -> None:
        if folders.is_remote(self._path):  # objects in a bucket cannot be appended to
            self._content += content
            self._path.write_bytes(bytes(self._content))
        else:
            with self._path.open("ab") as file:
                file.write(content)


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
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()
