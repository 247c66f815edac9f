"""Reading a table's cells from CSV, TSV, JSON Lines, Parquet, .xlsx, a folder or a DataFrame."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from etils import epath

from mixmatch_jax.data.readers.text_files import JSON_SUFFIXES, json_rows, read_text, require_file
from mixmatch_jax.data.tables.cells import (
    HEADER_WITHIN_ROWS,
    MAX_ROW_CHARACTERS,
    Cells,
    build_table,
    column_name,
    header_score,
    no_header_error,
)
from mixmatch_jax.data.tables.datasets import PARQUET_SUFFIXES, Convert, folder_table, parquet_table
from mixmatch_jax.errors import Problems, UserError, require
from mixmatch_jax.runtime import folders

if TYPE_CHECKING:
    import pandas


class Shards(tuple[epath.Path, ...]):
    """The Parquet files of one table."""


Source: TypeAlias = "epath.PathLike | Shards | pandas.DataFrame"

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, *PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)
_DELIMITERS = ",\t;|"


def path_of(source: Source) -> epath.Path | None:
    """The source's path, or None if it is a DataFrame."""
    if isinstance(source, Shards):
        return source[0]
    return folders.as_path(source) if isinstance(source, str | os.PathLike) else None


def name_of(source: Source) -> str:
    """What messages call the source."""
    return str(path_of(source) or "The DataFrame")


def read_table(
    source: Source, *known_columns: str, convert: Convert = lambda _, value: value
) -> Cells:
    """Reads a table in the format that its suffix names. Any other suffix is read as CSV.

    A CSV file or a workbook may have a title above its header, so the header is recognised as the
    row that holds the most `known_columns`. The cells of Parquet and of a DataFrame are converted.
    """
    path = path_of(source)
    known = dict.fromkeys(map(column_name, known_columns))
    if not path:
        table = _frame_table(source, convert)
    elif isinstance(source, Shards):
        table = parquet_table(source, convert)
    else:
        table = folder_table(path, convert) if path.is_dir() else _file_table(path, known, convert)
    require(table.rows, f"{name_of(source)} has no rows; add some.")
    return table


def _file_table(path: epath.Path, known_columns: Collection[str], convert: Convert) -> Cells:
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:  # it is read in parts, and so has no limit on its size
        is_pattern = "*" in path.name and not path.exists()
        shards = sorted(path.parent.glob(path.name)) if is_pattern else [path] * path.exists()
        require(shards, f"{path} does not exist; check the path.")
        return parquet_table(shards, convert)
    require_file(path)
    require(
        suffix not in UNSUPPORTED_SUFFIXES,
        f"{path} cannot be read; save it as .xlsx or CSV UTF-8.",
    )
    if suffix in JSON_SUFFIXES:
        return _json_table(path)
    if suffix in _WORKBOOK_SUFFIXES:
        from mixmatch_jax.data.tables.workbook import workbook_table  # openpyxl is slow to import

        return workbook_table(path, known_columns)
    return delimited_table(path, known_columns)


def _json_table(path: epath.Path) -> Cells:
    columns: dict[str, str] = {}
    rows = []
    for position, (place, row) in enumerate(json_rows(path)):
        names = dict.fromkeys(map(column_name, row))
        require(
            len(names) == len(row),
            f"{path}, {place}: two keys differ only in letter case; rename one.",
        )
        table = build_table(path, list(row), [(place, list(row.values()))])
        columns |= table.columns
        rows += [each._replace(position=position) for each in table.rows]
    return Cells(columns, rows)


def _frame_table(frame: Any, convert: Convert) -> Cells:
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise UserError(f"A table is a path or a pandas DataFrame, not {type(frame).__name__}.")
    name = name_of(frame)
    require(frame.columns.nlevels == 1, f"{name} has several rows of column names; keep one.")
    # An index with a name, as `set_index("id")` makes, is a column too.
    taken = {"", *map(column_name, frame.columns)}
    levels = [level for level in frame.index.names if column_name(level) not in taken]
    frame = frame.reset_index(levels) if levels else frame
    columns = [
        [
            None if gap else convert(key, value)
            for value, gap in zip(cells.array, cells.isna(), strict=True)
        ]
        for key, cells in zip(map(column_name, frame), (c for _, c in frame.items()), strict=True)
    ]
    rows = enumerate(zip(*columns, strict=True), 1)
    return build_table(name, list(frame.columns), ((f"row {number}", row) for number, row in rows))


def delimited_table(path: epath.Path, known_columns: Collection[str]) -> Cells:
    lines = read_text(path).split("\n")
    for number, line in enumerate(lines, 1):
        require(
            len(line) <= MAX_ROW_CHARACTERS,
            f"{path}, line {number} is longer than {MAX_ROW_CHARACTERS:,} characters; shorten it.",
        )
    skipped, delimiter = _find_header(path, lines, known_columns)
    (_, header), *records = _records(path, "\n".join(lines[skipped:]), delimiter, skipped + 1)
    problems = Problems()
    for row, (place, cells) in enumerate(records):
        if any(cell.strip() for cell in cells[len(header) :]):
            problem = f"more cells than the header; quote text that holds {delimiter!r}"
            problems.add(place, problem, row)
        elif _swallows_a_row(cells, len(header), delimiter):
            problem = "a quote seems to run on into the next row; close it on its line"
            problems.add(place, problem, row)
    problems.require_none(path)
    return build_table(path, header, records)


def _swallows_a_row(cells: list[str], columns: int, delimiter: str) -> bool:
    """Detects a stray quote that has merged several rows into one cell.

    Such a cell has several lines. Its first line holds enough delimiters to finish its own row, and
    its last line enough to begin a later one.
    """
    between_cells = re.compile(f"{re.escape(delimiter)}(?! )")  # in prose, a space follows it
    for index, cell in enumerate(cells):
        if "\n" in cell:
            first, *_, last = (len(between_cells.findall(line)) for line in cell.split("\n"))
            if first + last and first >= columns - 1 - index and last >= index:
                return True
    return False


def _find_header(
    path: epath.Path, lines: list[str], known_columns: Collection[str]
) -> tuple[int, str]:
    """Returns the index of the header's line, and the delimiter."""
    scores = {
        (index, delimiter): header_score(
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), known_columns
        )
        for index, line in enumerate(lines[:HEADER_WITHIN_ROWS])
        for delimiter in _DELIMITERS
    }
    best = max(scores, key=scores.__getitem__)
    if not scores[best]:
        raise no_header_error(path, next(filter(str.strip, lines), ""), known_columns)
    return best


def _records(
    path: epath.Path, text: str, delimiter: str, first_line: int
) -> Iterator[tuple[str, list[str]]]:
    """Yields each record's place and cells. `first_line` is the line number where `text` begins."""
    # Strict parsing reports stray quotes, but also refuses spaces after a quoted cell: remove them.
    inside_cell = rf"[^{re.escape(delimiter)}\n]"
    text = re.sub(rf'(?<!{inside_cell})( *"(?:[^"]|"")*+") *(?!{inside_cell})', r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quote is stray or never closed ({error}); put that cell "
            "in quotes, and double the quotes inside it."
        ) from error
