"""A run's metrics, as JSON Lines and TensorBoard events."""

import contextlib
import json
import os
from typing import Any

from etils import epath
from tensorboardX import SummaryWriter

from mixmatch_jax import folders
from mixmatch_jax.training import hosts

Row = dict[str, Any]


class Journal(contextlib.AbstractContextManager["Journal"]):
    """Rows after `resumed_at` are dropped, since the run is about to repeat those steps."""

    def __init__(self, folder: epath.Path, resumed_at: int) -> None:
        self._path = folder / "metrics.jsonl"
        self._lines: list[str] = []
        self._events: SummaryWriter | None = None
        if hosts.is_primary():
            if self._path.exists():
                lines = self._path.read_text().splitlines(keepends=True)
                self._lines = [line for line in lines if _step_of(line) <= resumed_at]
            folders.write_text(self._path, "".join(self._lines))
            self._events = SummaryWriter(
                os.fspath(folder / "tensorboard"), purge_step=resumed_at + 1
            )

    def write(self, step: int, row: Row) -> None:
        if self._events is None:
            return
        self._lines.append(json.dumps({"step": step, **row}) + "\n")
        if folders.is_remote(self._path):  # objects in a bucket cannot be appended to
            folders.write_text(self._path, "".join(self._lines))
        else:
            with self._path.open("a") as file:
                file.write(self._lines[-1])
        for name, value in row.items():
            if isinstance(value, list):
                for index, entry in enumerate(value):
                    self._events.add_scalar(f"{name}/{index}", entry, step)
            else:
                self._events.add_scalar(name, value, step)

    def __exit__(self, *_: object) -> None:
        if self._events is not None:
            self._events.close()


def _step_of(line: str) -> float:
    """A line that a kill cut short counts as one from the future."""
    return json.loads(line)["step"] if line.endswith("\n") else float("inf")
