"""A table's rows as text by column, whichever format they came in."""

import ast
import collections
import contextlib
import datetime
import decimal
import math
import numbers
import os
import re
import unicodedata
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixmatch_jax.errors import UserError, require, some_of

MAX_ROW_CHARACTERS = 100_000
HEADER_WITHIN_ROWS = 50
# Our own CSV files put this before text that a spreadsheet would run as a formula.
_APOSTROPHE = re.compile(r"(?:^|(?<=[;\t\n]))'(?=[ \"]*+[=+\-@＝＋－＠])")
_LIST = list | tuple | set | frozenset | np.ndarray


class NotText(NamedTuple):
    """A cell that is a problem only if its column is used. `content` says what it holds."""

    content: str
    collection: Any = None


Cell = str | NotText


class Row(NamedTuple):
    """`cells` is by `column_name`, and leaves out the empty ones."""

    place: str
    cells: dict[str, Cell]

    def text(self, column: str | None) -> str:
        """Raises ValueError if the cell holds something else."""
        cell = self.cells.get(column or "", "")
        if isinstance(cell, NotText):
            raise ValueError(f"the cell {column!r} holds {cell.content}")
        return cell.encode().decode()  # JSON can spell half of a surrogate pair

    def holds_collection(self, column: str | None) -> bool:
        cell = self.cells.get(column or "")
        return isinstance(cell, NotText) and cell.collection is not None

    def content(self, column: str | None) -> str | list[str] | dict[str, str]:
        """Like `text`, but takes a list or a mapping too, also as pandas writes one into a CSV."""
        cell = self.cells.get(column or "", "")
        found = cell.collection if isinstance(cell, NotText) else _written_collection(cell)

        def text(value: Any) -> str:
            return Row(self.place, {str(column): as_cell(value)}).text(column)

        if isinstance(found, dict):
            return {text(key): text(value) for key, value in found.items()}
        return self.text(column) if found is None else list(map(text, found))


def _written_collection(text: str) -> Any:
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        # NumPy prints no commas, and Python would join the strings.
        return ast.literal_eval(re.sub(r"(?<=['\"])\s+(?=['\"])", ", ", text))
    return None


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]


def column_name(heading: Any) -> str:
    return plain(str(as_cell(heading))).replace("\ufeff", "").strip().casefold()


def plain(text: str) -> str:
    """Without differences that nobody sees: how an accent is encoded, and no-break spaces."""
    return re.sub("[\xa0\u2007\u202f]", " ", unicodedata.normalize("NFC", text))


def unescaped(text: str) -> str:
    """A name without the apostrophe that kept a spreadsheet from running it."""
    return _APOSTROPHE.sub("", plain(text))


def as_cell(value: Any) -> Cell:
    """As a CSV file of the same table would spell it."""
    if isinstance(value, NotText):
        return value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating):
        return _float_cell(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    spelled_by_str = numbers.Integral | np.bool_ | decimal.Decimal | uuid.UUID
    if isinstance(value, spelled_by_str | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    return NotText(
        f"a value of type {type(value).__name__}; give it one text, number or path to a file",
        value if isinstance(value, _LIST | dict) and getattr(value, "ndim", 1) == 1 else None,
    )


def _float_cell(value: Any) -> Cell:
    """pandas turns a column of integers into floats as soon as it has a gap."""
    if math.isnan(value):
        return ""
    if not float(value).is_integer():
        return str(value)
    if np.spacing(abs(value)) > 1:
        return NotText(f"{value}, whose last digits are lost; keep that column as text")
    return str(int(value))


def table_of(
    source: object, header: Sequence[Any], records: Iterable[tuple[str, Sequence[Any]]]
) -> Table:
    """From each row's place and values. Blank rows and columns without a name are left out."""
    names = list(map(column_name, header))
    repeated = [name for name, count in collections.Counter(names).items() if name and count > 1]
    require(not repeated, f"{source} has the column {some_of(repeated)} twice; rename one.")
    columns, rows = [name for name in names if name], []
    for place, values in records:
        named = zip(names, map(as_cell, values), strict=False)
        cells = {name: cell for name, cell in named if name and cell}
        require(
            sum(map(len, cells.values())) <= MAX_ROW_CHARACTERS,
            f"{source}, {place} is longer than {MAX_ROW_CHARACTERS:,} characters; shorten it.",
        )
        # Files that were joined end to end repeat their header.
        is_header = len(cells) == len(columns) and all(
            column_name(cell) == name for name, cell in cells.items()
        )
        if cells and not is_header:
            rows.append(Row(place, cells))
    return Table(columns, rows)


def header_score(cells: Iterable[Any], known_columns: Collection[str]) -> int:
    """The header is the first row with the most known names, preferably not alone in its row."""
    names = set(map(column_name, cells)) - {""}
    known = len(names.intersection(known_columns))
    return known and 2 * known + (len(names) > 1)


def no_header(source: object, beginning: str, known_columns: Collection[str]) -> UserError:
    if not beginning:
        return UserError(f"{source} is empty; give it a header and some rows.")
    flags = ", or give --sentence_column or --image_column" * ("image" in known_columns)
    return UserError(
        f"{source} has no header with a column {' or '.join(map(repr, list(known_columns)[:2]))}; "
        f"it begins {beginning[:100]!r}. Add a header, or correct the column's name{flags}."
    )
