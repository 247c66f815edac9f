"""Writing a table in the format that its suffix names, so that users' text stays text."""

import contextlib
import csv
import io
import itertools
import json
import os
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TypeAlias

from etils import epath

from mixmatch_jax.data.tables import formats
from mixmatch_jax.data.tables.cells import column_name, unescaped
from mixmatch_jax.digests import digest_of_bytes, digest_of_file
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders, outputs

# In many countries a spreadsheet starts a new cell at each semicolon, even within quotes.
_BEFORE_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[ \"]*+[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")  # in a workbook
_WORKBOOK_ROWS = 1_048_576
_ROWS_PER_GROUP = 16_384

Value: TypeAlias = str | bool | int | float
"""A cell. Every row has the same types, and NaN is an empty cell in a column of numbers."""
Rows: TypeAlias = Iterable[Sequence[Value]]


def table_kind(
    name: str, is_untouched: Callable[[Iterator[list[str]]], bool]
) -> outputs.OutputKind:
    """An output that is a table. `is_untouched` gets its header in lower case, then its rows."""

    def rows_of(path: epath.Path) -> Iterator[list[str]]:
        if is_typed(path):
            cells = formats.read_table(path, "id", "prediction", "suggestion")
            yield list(cells.columns)
            yield from ([row.text(column) for column in cells.columns] for row in cells.rows)
            return
        with path.open("rb") as file:
            lines = io.TextIOWrapper(file, "utf-8-sig", newline="")
            rows = csv.reader(lines, delimiter=_delimiter(path))
            yield [column_name(unescaped(cell)) for cell in next(rows, [])]
            yield from (list(map(unescaped, row)) for row in rows if row)

    def recognizes(path: epath.Path) -> bool:
        try:
            return not _was_edited(path) and is_untouched(rows_of(path))
        except UserError:
            return False

    return outputs.OutputKind(name, recognizes)


def output_table(
    path: epath.PathLike, kind: outputs.OutputKind, inputs: Iterable[epath.PathLike | None]
) -> epath.Path:
    """`outputs.output_file` for a table, which also refuses a format that cannot be written."""
    named = outputs.output_file(path, kind, inputs)
    require(
        named.suffix.lower() not in (*formats.UNSUPPORTED_SUFFIXES, ".xlsm"),
        f"{named} cannot be written; end its name in .csv, .tsv, .xlsx, .parquet or .jsonl.",
    )
    return named


def is_typed(path: epath.Path) -> bool:
    """Whether the suffix names a format other than CSV or TSV."""
    return path.suffix.lower() in _WRITERS


def write_table(path: epath.Path, kind: outputs.OutputKind, rows: Rows, mark: bool = True) -> None:
    """Writes the rows, of which the first is the header, as they come.

    With the byte-order `mark`, Excel reads a CSV file's accents as UTF-8.
    """
    with outputs.writing(path, kind) as file:
        if is_typed(path):
            header = list(map(str, next(rows := iter(rows))))
            _WRITERS[path.suffix.lower()](file, header, rows)
        else:
            file.write("\ufeff".encode() * mark)
            file.writelines(as_csv([row], _delimiter(path)).encode() for row in rows)
        file.seek(0)
        written = digest_of_file(file)
    with contextlib.suppress(OSError):  # the home folder may be read-only
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).write_text(written)


def _receipt(path: epath.Path) -> pathlib.Path:
    """Holds the hash of what was last written there, as not every edit shows in a table's cells."""
    name = digest_of_bytes(os.fsencode(folders.resolved(path)))
    return folders.user_cache("written") / name


def _was_edited(path: epath.Path) -> bool:
    with path.open("rb") as file:
        return os.path.exists(_receipt(path)) and _receipt(path).read_text() != digest_of_file(file)


def as_csv(rows: Rows, delimiter: str = ",") -> str:
    lines = io.StringIO()
    writer = csv.writer(lines, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in rows)
    return lines.getvalue()


def _delimiter(path: epath.Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _as_text(cell: Value) -> str:
    """Puts an apostrophe before whatever a spreadsheet would run as a formula."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return "" if _or_none(cell) is None else f"{cell:.6f}"
    text = str(cell)
    return text if _NUMBER.fullmatch(text) else _BEFORE_FORMULA.sub("'", text.replace("\r", "\n"))


def _or_none(cell: Value) -> Value | None:
    return None if cell == "" or cell != cell else cell


def _write_workbook(file: IO[bytes], header: list[str], rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell_of(value: Value) -> object:
        if not isinstance(value, str):
            return _or_none(value)
        escaped = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        cell = openpyxl.cell.WriteOnlyCell(sheet, escaped or None)
        # As text, = begins no formula, and a label that is typed as 1.10 keeps its zero.
        cell.data_type, cell.number_format = "s" if value else "n", "@"
        return cell

    for number, row in enumerate(itertools.chain([header], rows)):
        require(number < _WORKBOOK_ROWS, "A workbook cannot hold so many rows; write a .csv file.")
        sheet.append(list(map(cell_of, row)))
    book.save(file)


def _write_parquet(file: IO[bytes], header: list[str], rows: Rows) -> None:
    import pyarrow.parquet

    def column_of(cells: Sequence[Value]) -> pyarrow.Array:
        kind = pyarrow.float64() if isinstance(cells[0], float) else None  # all may be empty
        return pyarrow.array(cells, kind, from_pandas=True)

    def group_of(rows: Rows) -> pyarrow.Table:
        return pyarrow.table(list(map(column_of, zip(*rows, strict=True))), header)

    remaining = iter(rows)
    groups = map(group_of, iter(lambda: list(itertools.islice(remaining, _ROWS_PER_GROUP)), []))
    first = next(groups)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for group in itertools.chain([first], groups):
            writer.write_table(group)


def _json_objects(header: list[str], rows: Rows) -> Iterator[bytes]:
    for row in rows:
        fields = dict(zip(header, map(_or_none, row), strict=True))
        yield json.dumps(fields, ensure_ascii=False).encode()


def _write_json_lines(file: IO[bytes], header: list[str], rows: Rows) -> None:
    file.writelines(each + b"\n" for each in _json_objects(header, rows))


def _write_json(file: IO[bytes], header: list[str], rows: Rows) -> None:
    file.write(b"[\n%b\n]\n" % b",\n".join(_json_objects(header, rows)))


_WRITERS = {
    ".xlsx": _write_workbook,
    **dict.fromkeys(formats.PARQUET_SUFFIXES, _write_parquet),
    **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    ".json": _write_json,
}
