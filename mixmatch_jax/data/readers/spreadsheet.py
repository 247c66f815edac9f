"""Reading a raw table from CSV, TSV, JSON Lines, Parquet, .xlsx or a pandas DataFrame."""

import io
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, TypeAlias

from etils import epath

from mixmatch_jax.data.readers.cells import Table, build_table, column_name
from mixmatch_jax.data.readers.delimited import delimited_table
from mixmatch_jax.data.readers.text_files import JSON_SUFFIXES, json_rows, require_file
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = "epath.PathLike | pandas.DataFrame"

PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, *PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)


def path_of(source: Source) -> epath.Path | None:
    """The source's path, or None if it is a DataFrame."""
    return folders.as_path(source) if isinstance(source, str | os.PathLike) else None


def name_of(source: Source) -> str:
    """What messages call the source."""
    return str(path_of(source) or "The DataFrame")


def read_table(source: Source, *known_columns: str) -> Table:
    """Reads a table in the format that its suffix names. Any other suffix is read as CSV.

    A CSV file or a workbook may have a title above its header, so the header is recognised as the
    row that holds the most `known_columns`.
    """
    path = path_of(source)
    known = dict.fromkeys(map(column_name, known_columns))
    table = _file_table(path, known) if path else _frame_table(source, name_of(source))
    require(table.rows, f"{name_of(source)} has no rows; add some.")
    return table


def _file_table(path: epath.Path, known_columns: Collection[str]) -> Table:
    require_file(path)
    suffix = path.suffix.lower()
    require(
        suffix not in UNSUPPORTED_SUFFIXES,
        f"{path} cannot be read; save it as .xlsx or CSV UTF-8.",
    )
    if suffix in JSON_SUFFIXES:
        return _json_table(path)
    if suffix in PARQUET_SUFFIXES:
        return _parquet_table(path)
    if suffix in _WORKBOOK_SUFFIXES:
        from mixmatch_jax.data.readers.workbook import workbook_table  # openpyxl is slow to import

        return workbook_table(path, known_columns)
    return delimited_table(path, known_columns)


def _json_table(path: epath.Path) -> Table:
    columns: dict[str, None] = {}
    rows = []
    for position, (place, row) in enumerate(json_rows(path)):
        names = dict.fromkeys(map(column_name, row))
        require(
            len(names) == len(row),
            f"{path}, {place}: two keys differ only in letter case; rename one.",
        )
        columns |= names
        table = build_table(path, list(names), [(place, list(row.values()))])
        rows += [each._replace(position=position) for each in table.rows]
    return Table([name for name in columns if name], rows)


def _parquet_table(path: epath.Path) -> Table:
    import pandas
    import pyarrow

    try:  # with NumPy's types, a gap would turn a column of integers into floats
        frame = pandas.read_parquet(io.BytesIO(path.read_bytes()), dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is damaged, or not a Parquet file; save it again.") from error
    return _frame_table(frame, path)


def _frame_table(frame: Any, name: object) -> Table:
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise UserError(f"A table is a path or a pandas DataFrame, not {type(frame).__name__}.")
    require(frame.columns.nlevels == 1, f"{name} has several rows of column names; keep one.")
    # An index with a name, as `set_index("id")` makes, is a column too.
    taken = {"", *map(column_name, frame.columns)}
    levels = [level for level in frame.index.names if column_name(level) not in taken]
    frame = frame.reset_index(levels) if levels else frame
    columns = [
        [None if gap else value for value, gap in zip(column.array, column.isna(), strict=True)]
        for _, column in frame.items()
    ]
    rows = enumerate(zip(*columns, strict=True), 1)
    return build_table(name, list(frame.columns), ((f"row {number}", row) for number, row in rows))
