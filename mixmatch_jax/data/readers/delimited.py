"""Reading CSV and TSV files. The delimiter is whichever one separates the header's names."""

import csv
import io
import re
from collections.abc import Collection, Iterator

from etils import epath

from mixmatch_jax.data.readers.cells import (
    HEADER_WITHIN_ROWS,
    MAX_ROW_CHARACTERS,
    Table,
    build_table,
    header_score,
    no_header_error,
)
from mixmatch_jax.data.readers.text_files import read_text
from mixmatch_jax.errors import Problems, UserError, require

_DELIMITERS = ",\t;|"


def delimited_table(path: epath.Path, known_columns: Collection[str]) -> Table:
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
