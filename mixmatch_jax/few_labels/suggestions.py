"""The table that `suggest` writes, for a person to fill in."""

import os
from collections.abc import Iterator, Sequence

from etils import epath

from mixmatch_jax.data.tables import picture_cells
from mixmatch_jax.data.tables.table import Entry, Table
from mixmatch_jax.data.tables.writing import Value, table_kind, write_table
from mixmatch_jax.runtime import folders

_RANK = "suggestion"


def write_suggestions(path: epath.Path, chosen: Sequence[Entry], table: Table) -> None:
    """Writes the rows with the user's own column names, and with paths relative to `path`."""

    def moved(name: str) -> str:
        if not name or path.parent == table.folder or picture_cells.is_absolute(name):
            return name
        file = picture_cells.resolve_path(table.folder, name)
        if folders.is_remote(file) or folders.is_remote(path):
            return str(file)
        return os.path.relpath(folders.resolved(file), folders.resolved(path.parent))

    columns = table.columns
    text = [columns.sentence] if columns.sentence else []
    names = [*text, *columns.images, columns.label or "label"]
    id_name = columns.id if columns.id and columns.id not in names else "id"
    rows: list[Sequence[Value]] = [[id_name, *names, f"{_RANK} rank" if _RANK in names else _RANK]]
    for rank, entry in enumerate(chosen, 1):
        files = (map(moved, picture_cells.names_in(cell)) for cell in entry.images)
        cells = map(picture_cells.cell_from_names, files)
        sentence = " ".join(entry.sentence.splitlines())
        rows.append([entry.id, *[sentence] * len(text), *cells, "", rank])
    write_table(path, SUGGESTIONS, rows)


def _is_unfilled(rows: Iterator[list[str]]) -> bool:
    is_ours = "".join(next(rows)[-1:]).startswith(_RANK)
    return is_ours and all(row[-2:] == ["", str(rank)] for rank, row in enumerate(rows, 1))


SUGGESTIONS = table_kind("suggestions that nobody has filled in", _is_unfilled)
