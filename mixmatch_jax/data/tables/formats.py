"""Reading a table's cells from CSV, TSV, JSON Lines, Parquet, .xlsx or a pandas DataFrame."""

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
from mixmatch_jax.errors import Problems, UserError, require
from mixmatch_jax.runtime import folders

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = "epath.PathLike | pandas.DataFrame"

PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, *PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)
_DELIMITERS = ",\t;|"


def path_of(source: Source) -> epath.Path | None:
    """The source's path, or None if it is a DataFrame."""
    return folders.as_path(source) if isinstance(source, str | os.PathLike) else None


def name_of(source: Source) -> str:
    """What messages call the source."""
    return str(path_of(source) or "The DataFrame")


def read_table(source: Source, *known_columns: str) -> Cells:
    """Reads a table in the format that its suffix names. Any other suffix is read as CSV.

    A CSV file or a workbook may have a title above its header, so the header is recognised as the
    row that holds the most `known_columns`.
    """
    path = path_of(source)
    known = dict.fromkeys(map(column_name, known_columns))
    table = _file_table(path, known) if path else _frame_table(source, name_of(source))
    require(table.rows, f"{name_of(source)} has no rows; add some.")
    return table


def _file_table(path: epath.Path, known_columns: Collection[str]) -> Cells:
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
        from mixmatch_jax.data.tables.workbook import workbook_table  # openpyxl is slow to import

        return workbook_table(path, known_columns)
    return delimited_table(path, known_columns)


def _json_table(path: epath.Path) -> Cells:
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
    return Cells([name for name in columns if name], rows)


def _parquet_table(path: epath.Path) -> Cells:
    import pandas
    import pyarrow

    try:  # with NumPy's types, a gap would turn a column of integers into floats
        frame = pandas.read_parquet(io.BytesIO(path.read_bytes()), dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is damaged, or not a Parquet file; save it again.") from error
    return _frame_table(frame, path)


def _frame_table(frame: Any, name: object) -> Cells:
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
