"""Tables as people save them: CSV, TSV or JSON Lines, with named columns."""

import collections
import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath

from mixmatch_jax.data.readers.text_files import JSON_SUFFIXES, json_rows, read_text
from mixmatch_jax.errors import Problems, UserError, require, some_of

MAX_ROW_CHARACTERS = 100_000
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",\t;|"


class Row(NamedTuple):
    """`cells` is by `column_name`, and leaves out the empty ones."""

    place: str
    cells: dict[str, str]


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]


def column_name(heading: str) -> str:
    return heading.replace("\ufeff", "").strip().casefold()


def read_table(path: epath.Path, known_column: str) -> Table:
    """The header is the first line with `known_column`, preferably beside another column."""
    if path.suffix.lower() in JSON_SUFFIXES:
        table = _json_table(path)
    else:
        table = _delimited_table(path, known_column)
    require(table.rows, f"{path} has no rows; add some.")
    return table


def _json_table(path: epath.Path) -> Table:
    columns: dict[str, None] = {}
    rows = []
    for place, row in json_rows(path):
        cells = {column_name(name): _as_text(value) for name, value in row.items()}
        require(len(cells) == len(row), f"{path}, {place}: two keys differ only in letter case.")
        require(
            sum(map(len, cells.values())) <= MAX_ROW_CHARACTERS,
            f"{path}, {place} is longer than {MAX_ROW_CHARACTERS:,} characters; shorten it.",
        )
        columns |= dict.fromkeys(cells)
        rows.append(Row(place, {name: cell for name, cell in cells.items() if cell}))
    return Table(list(columns), [row for row in rows if row.cells])


def _as_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _delimited_table(path: epath.Path, known_column: str) -> Table:
    lines = read_text(path).split("\n")
    for number, line in enumerate(lines, 1):
        require(
            len(line) <= MAX_ROW_CHARACTERS,
            f"{path}, line {number} is longer than {MAX_ROW_CHARACTERS:,} characters; shorten it.",
        )
    skipped, delimiter = _find_header(path, lines, known_column)
    records = _records(path, "\n".join(lines[skipped:]), delimiter, first_line=skipped + 1)
    header = list(map(column_name, next(records)[1]))
    repeated = [name for name, count in collections.Counter(header).items() if name and count > 1]
    require(not repeated, f"{path} has the column {some_of(repeated)} twice; rename one.")
    rows, problems = [], Problems()
    for place, raw in records:
        cells = [cell.strip() for cell in raw]
        if any(cells[len(header) :]):
            problems.add(place, f"more cells than the header; quote text that holds {delimiter!r}")
        elif _swallows_a_row(raw, len(header), delimiter):
            problems.add(place, "a quote seems to run on into the next row; close it on its line")
        elif any(cells) and list(map(column_name, cells)) != header:  # joined files repeat it
            named = zip(header, cells, strict=False)
            rows.append(Row(place, {name: cell for name, cell in named if name and cell}))
    problems.require_none(path)
    return Table([name for name in header if name], rows)


def _swallows_a_row(cells: list[str], columns: int, delimiter: str) -> bool:
    """Whether a cell of several lines holds the rest of its row, and the start of a later one."""
    for index, cell in enumerate(cells):
        first, *others = (line.count(delimiter) for line in cell.split("\n"))
        if others and first >= columns - 1 - index and others[-1] >= index:
            return True
    return False


def _find_header(path: epath.Path, lines: list[str], known_column: str) -> tuple[int, str]:
    """The index of its line, and the delimiter."""
    candidates = itertools.product((2, 1), enumerate(lines[:_HEADER_WITHIN_LINES]), _DELIMITERS)
    for fewest, (index, line), delimiter in candidates:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        names = {column_name(cell) for cell in cells} - {""}
        if column_name(known_column) in names and len(names) >= fewest:
            return index, delimiter
    first = next((line for line in lines if line.strip()), "")
    raise UserError(
        f"{path} has no header with a column {known_column!r}; it begins "
        f"{first[:100]!r}. Add a header, or correct the column's name."
    )


def _records(
    path: epath.Path, text: str, delimiter: str, first_line: int
) -> Iterator[tuple[str, list[str]]]:
    # Strict parsing reports stray quotes, but would also refuse spaces after a quoted cell.
    edge = rf"[^{re.escape(delimiter)}\n]"
    text = re.sub(rf'(?<!{edge})( *"(?:[^"]|"")*+") *(?!{edge})', r"\1", text)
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
