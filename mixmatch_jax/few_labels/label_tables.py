"""The tables that add labels to a user's: those of `suggest`, and the one that `label` keeps."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence

from etils import epath

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables import picture_cells
from mixmatch_jax.data.tables.cells import column_name, unescaped
from mixmatch_jax.data.tables.formats import read_table
from mixmatch_jax.data.tables.opening import joined
from mixmatch_jax.data.tables.table import Entry, Table
from mixmatch_jax.data.tables.writing import Value, as_csv, table_kind, write_table
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import MULTIPLE, SEPARATOR, NamedLabel, scores_of

_RANK = "suggestion"


def _header(table: Table) -> list[str]:
    """The user's own column names: the id's, the inputs' and the label's."""
    columns = table.columns
    names = [*filter(None, [columns.sentence]), *columns.images, *columns.fields]
    names.append(columns.label or "label")
    id = columns.id if columns.id and columns.id not in names else "id"
    return [table.header.get(id, id), *names]


def _inputs(entry: Entry, table: Table, path: epath.Path) -> list[str]:
    """A row's cells before its label, with pictures' paths relative to `path`."""

    def moved(name: str) -> str:
        if not name or path.parent == table.folder or picture_cells.is_absolute(name):
            return name
        file = picture_cells.resolve_path(table.folder, name)
        if folders.is_remote(file) or folders.is_remote(path):
            return str(file)
        return os.path.relpath(folders.resolved(file), folders.resolved(path.parent))

    files = (map(moved, picture_cells.names_in(cell)) for cell in entry.images)
    text = [" ".join(unescaped(entry.sentence).splitlines())] if table.columns.sentence else []
    fields = (" ".join(cell.splitlines()) for cell in entry.fields)
    return [entry.id, *text, *map(picture_cells.cell_from_names, files), *fields]


def write_suggestions(path: epath.Path, chosen: Sequence[Entry], table: Table) -> None:
    names = _header(table)
    rows: list[Sequence[Value]] = [
        [*names, f"{_RANK} rank" if _RANK in map(column_name, names) else _RANK]
    ]
    rows += [[*_inputs(entry, table, path), "", rank] for rank, entry in enumerate(chosen, 1)]
    write_table(path, SUGGESTIONS, rows)


def _is_unfilled(rows: Iterator[list[str]]) -> bool:
    is_ours = "".join(next(rows)[-1:]).startswith(_RANK)
    return is_ours and all(row[-2:] == ["", str(rank)] for rank, row in enumerate(rows, 1))


SUGGESTIONS = table_kind("suggestions that nobody has filled in", _is_unfilled)


def cell_of(label: NamedLabel | None, table: Table) -> str | None:
    """A label as text that reads back."""
    if label is None or isinstance(label, str):
        return label
    scores = scores_of(label)
    if table.kind != MULTIPLE:
        return next(iter(scores)) if list(scores.values()) == [1] else json.dumps(scores)
    # "none" would be a class under --literal_labels, or where one is named so.
    return (table.separator or SEPARATOR).join(scores) or "[]"


class LabelFile:
    """A CSV file of labels for a table's rows. It is replaced whole, so a kill cannot tear it.

    Attributes:
        labels: by the rows' ids, in the order in which they were given.
    """

    def __init__(self, path: epath.Path, table: Table, options: Options) -> None:
        self.path, self._table, self._options = path, table, options
        self._entries = {entry.id: entry for entry in table.entries if not entry.gap}
        self._entries = {entry.id: entry for entry in table.entries} | self._entries
        self.labels: dict[str, NamedLabel] = {}
        self._lines: dict[str, str] = {}
        self._stamp: object = None
        self.refresh()

    def refresh(self) -> bool:
        """Reads the file if another program has written it, and returns whether one has."""
        if (stamp := folders.stamp(self.path)) == self._stamp:
            return False
        labels = self._read() if stamp and folders.size(self.path) else {}
        self._lines = {id: self._line(id, label) for id, label in labels.items()}
        self.labels, self._stamp = labels, stamp
        return True

    def write(self, id: str, label: NamedLabel | None) -> None:
        """Returns once the label, or its removal, is on the disk."""
        lines = {other: line for other, line in self._lines.items() if other != id}
        if label is not None:
            lines[id] = self._line(id, label)
        if lines:
            text = "".join(["\ufeff", as_csv([_header(self._table)]), *lines.values()])
            with folders.replacing(self.path) as draft, open(draft, "wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        else:  # `fit` would refuse a table without rows
            self.path.unlink(missing_ok=True)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # Windows cannot
            stack.callback(os.close, folder := os.open(self.path.parent, os.O_RDONLY))
            os.fsync(folder)
        self._lines, self._stamp = lines, folders.stamp(self.path)
        self.labels = {other: self.labels.get(other, ()) for other in lines}
        if label is not None:
            self.labels[id] = label

    def _line(self, id: str, label: NamedLabel) -> str:
        inputs = _inputs(self._entries[id], self._table, self.path)
        return as_csv([[*inputs, str(cell_of(label, self._table))]])

    def _read(self) -> dict[str, NamedLabel]:
        table, header = self._table, list(map(column_name, _header(self._table)))
        cells = read_table(self.path, *header)
        require(
            set(cells.columns) <= set(header) and all(header[-1] in r.cells for r in cells.rows),
            f"{self.path} has columns or unlabelled rows that `label` would not keep; give it as a "
            "further --table, and name a new file with --labels.",
        )
        blank = table.with_entries(entry._replace(label=None) for entry in table.entries)
        entries = joined(blank, self.path, self._options, table.classes).entries
        labels = {entry.id: entry.label for entry in entries if entry.label is not None}
        require(
            len(labels) == len(cells.rows),
            f"{self.path} has repeated or unlabelled rows, which `label` would not keep; give it "
            "as a further --table, and name a new file with --labels.",
        )
        return labels
