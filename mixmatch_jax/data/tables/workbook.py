"""Reading Excel's .xlsx files, with each cell as Excel shows it.

openpyxl's worksheets make an object for every cell up to the farthest one that is coloured or
merged, which may be a million rows away. So this uses its parser, which yields only stored cells.
"""

import bisect
import contextlib
import io
import itertools
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from etils import epath
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import ARC_WORKBOOK, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring

from mixmatch_jax.data.readers.text_files import MAX_BYTES
from mixmatch_jax.data.tables.cells import (
    HEADER_WITHIN_ROWS,
    Cells,
    NotText,
    build_table,
    header_score,
    no_header_error,
)
from mixmatch_jax.errors import UserError, require, some_of

MAX_CELLS = 20_000_000
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml/spreadsheetml"

_Values = dict[int, dict[int, Any]]
"""The values of a sheet's cells that have one, by row number and then by column number."""


def workbook_table(path: epath.Path, known_columns: Collection[str]) -> Cells:
    """Reads the one visible sheet whose header has the most `known_columns`."""
    with _visible_sheets(path) as sheets:
        tops = {
            (sheet, number): list(cells.values())
            for sheet in sheets
            for number, cells in _top_rows(sheet).items()
        }
        scores = {place: header_score(cells, known_columns) for place, cells in tops.items()}
        if not (best := max(scores.values(), default=0)):
            first = next(iter(tops.values()), [])
            raise no_header_error(path, ", ".join(map(str, first)), known_columns)
        headers = [place for place, score in scores.items() if score == best]
        titles = dict.fromkeys(repr(sheet.title) for sheet, _ in headers)
        require(
            len(titles) == 1,
            f"{path} has a table on each of the sheets {some_of(titles)}; join them, or keep one.",
        )
        sheet, start = headers[0]
        rows = _all_rows(sheet)
    header = dict(sorted(rows[start].items()))
    require(
        len(header) * len(rows) <= MAX_CELLS,
        f"{path} has over {MAX_CELLS:,} cells; divide it, or save it as CSV UTF-8.",
    )
    records = ((f"row {n}", list(map(rows[n].get, header))) for n in sorted(rows) if n > start)
    return build_table(path, list(header.values()), records)


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """Keeps the escapes. openpyxl undoes one kind, which would then be undone twice."""
        if part := self.package.find(SHARED_STRINGS):
            items = fromstring(self.archive.read(part.PartName[1:])).iter(f"{{{SHEET_MAIN_NS}}}si")
            self.shared_strings = [Text.from_tree(item).content for item in items]


@contextlib.contextmanager
def _visible_sheets(path: epath.Path) -> Iterator[list[Any]]:
    """Yields sheets that are parsed on demand. Damage that shows meanwhile becomes a UserError."""
    content = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            reader = _Reader(io.BytesIO(content), read_only=True)
            require(
                sum(each.file_size for each in reader.archive.infolist()) <= MAX_BYTES,
                f"{path} unpacks to over {MAX_BYTES >> 20} MiB; divide it.",
            )
            require(
                ARC_WORKBOOK not in reader.valid_files
                or _STRICT_NAMESPACE not in reader.archive.read(ARC_WORKBOOK),
                f"{path} is a Strict Open XML spreadsheet, which cannot be read; save it as an "
                "Excel Workbook (.xlsx) or as CSV UTF-8.",
            )
            reader.read()
            yield [sheet for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"]
    except (UserError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no common type for damage
        raise UserError(
            f"{path} is damaged, has a password, or is not an Excel workbook; save it again."
        ) from error


def _parser(sheet: Any, *, formulas: bool) -> WorkSheetParser:
    book = sheet.parent
    dates = book.epoch, book._date_formats, book._timedelta_formats
    return WorkSheetParser(sheet._get_source(), sheet._shared_strings, not formulas, *dates)


def _cells(sheet: Any, parser: WorkSheetParser) -> Iterator[ReadOnlyCell]:
    return (ReadOnlyCell(sheet, **cell) for _, cells in parser.parse() for cell in cells)


def _top_rows(sheet: Any) -> _Values:
    cells = _cells(sheet, _parser(sheet, formulas=False))
    return _values(itertools.takewhile(lambda cell: cell.row <= HEADER_WITHIN_ROWS, cells))


def _all_rows(sheet: Any) -> _Values:
    """The sheet's values, with each formula's saved result, and with merged cells filled in."""
    parser = _parser(sheet, formulas=True)
    rows = _values(_cells(sheet, parser))
    if any(isinstance(value, NotText) for row in rows.values() for value in row.values()):
        for cell in _cells(sheet, _parser(sheet, formulas=False)):
            was_computed = cell.value is not None or cell.data_type != "n"
            if was_computed and cell.column in rows.get(cell.row, ()):
                rows[cell.row][cell.column] = _shown(cell)
    numbers = sorted(rows)
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        left, top, right, bottom = merged.bounds
        value = rows.get(top, {}).get(left)
        # A cell that spans several rows belongs to each, and hides whatever else its range holds.
        for number in numbers[bisect.bisect_left(numbers, top) : bisect.bisect(numbers, bottom)]:
            outside = {at: each for at, each in rows[number].items() if not left <= at <= right}
            rows[number] = outside | {left: value}
    return rows


def _values(cells: Iterator[ReadOnlyCell]) -> _Values:
    rows: _Values = {}
    for cell in cells:
        if cell.value is not None:
            rows.setdefault(cell.row, {})[cell.column] = _shown(cell)
    return rows


def _shown(cell: ReadOnlyCell) -> Any:
    if cell.data_type == "f":
        return NotText("a formula without its result; open the file and save it again")
    if isinstance(cell.value, str):  # a carriage return is kept as _x000D_, an emoji as two such
        text = unescape(cell.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return re.sub(r"\r\r?\n|\r", "\n", text)  # as in a CSV file
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # 007 is kept as 7 in the format 000
    return cell.value
