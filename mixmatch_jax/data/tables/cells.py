"""The raw table that every file format is read into: rows of text cells, by column name."""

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
# Our own CSV files put an apostrophe before text that a spreadsheet would run as a formula.
_FORMULA_GUARD = re.compile(r"(?:^|(?<=[;\t\n]))'(?=[ \"]*+[=+\-@＝＋－＠])")
_LIST = list | tuple | set | frozenset | np.ndarray


class NotText(NamedTuple):
    """A cell that cannot be read as text. It is an error only if its column is used.

    Attributes:
        description: what the cell holds and what to do about it, for the error message.
        collection: the value itself if it is a list or a mapping, which some columns accept.
        amount: a float that is too large to be an exact id, and is fine as a feature.
    """

    description: str
    collection: Any = None
    amount: str | None = None


class Decimals(str):
    """The text of a number that its file stored as one, so that its point is a decimal point."""


Cell = str | NotText


class Record(NamedTuple):
    """One row of a raw table.

    Attributes:
        place: where it is in the file, such as "line 3", for error messages.
        cells: its non-empty cells, by `column_name`.
        position: its index among the records, of which blank ones are counted too.
    """

    place: str
    cells: dict[str, Cell]
    position: int = 0

    def text(self, column: str | None) -> str:
        """The cell's text, or "" if it is empty. Raises ValueError if it holds something else."""
        return _text(self.cells.get(column or "", ""), column)

    def holds_collection(self, column: str | None) -> bool:
        cell = self.cells.get(column or "")
        return isinstance(cell, NotText) and cell.collection is not None

    def collection(self, column: str | None) -> Any:
        """The cell's list or mapping, real or as pandas writes it to CSV. None if it has none."""
        cell = self.cells.get(column or "", "")
        return cell.collection if isinstance(cell, NotText) else _parsed_collection(cell)

    def content(self, column: str | None) -> str | list[str] | dict[str, str]:
        """Like `text`, but also accepts a `collection`."""
        found = self.collection(column)

        def text(value: Any) -> str:
            return _text(as_cell(value), column)

        if isinstance(found, dict):
            return {text(key): text(value) for key, value in found.items()}
        return self.text(column) if found is None else list(map(text, found))


def _text(cell: Cell, column: str | None) -> str:
    if isinstance(cell, NotText):
        raise ValueError(f"the cell {column!r} holds {cell.description}")
    return cell.encode().decode()  # raises for a lone surrogate, which JSON allows


def _parsed_collection(text: str) -> Any:
    """The list or mapping that the text spells in Python's syntax, or None."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        # NumPy prints ['a' 'b'] without commas, which Python would read as ['ab'].
        return ast.literal_eval(re.sub(r"(?<=['\"])\s+(?=['\"])", ", ", text))
    return None


class Cells(NamedTuple):
    """`columns` has each column's heading as it is spelled, by its `column_name`."""

    columns: dict[str, str]
    rows: list[Record]


def column_name(heading: Any) -> str:
    """Normalises a heading, so that letter case and surrounding spaces do not matter."""
    return normalized_text(str(as_cell(heading))).replace("\ufeff", "").strip().casefold()


def normalized_text(text: str) -> str:
    """Removes differences that nobody sees: how an accent is encoded, and no-break spaces."""
    return re.sub("[\xa0\u2007\u202f]", " ", unicodedata.normalize("NFC", text))


def unescaped(text: str) -> str:
    """Removes the apostrophe that kept a spreadsheet from running a label or id as a formula."""
    return _FORMULA_GUARD.sub("", normalized_text(text))


def as_cell(value: Any) -> Cell:
    """Converts a typed value to the text that a CSV file of the same table would hold."""
    if isinstance(value, NotText | Decimals):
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
    if isinstance(value, decimal.Decimal):
        return Decimals(value)
    spelled_by_str = numbers.Integral | np.bool_ | uuid.UUID
    if isinstance(value, spelled_by_str | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    return NotText(
        f"a value of type {type(value).__name__}; give it one text, number or path to a file",
        value if isinstance(value, _LIST | dict) and getattr(value, "ndim", 1) == 1 else None,
    )


def _float_cell(value: Any) -> Cell:
    """Writes 7.0 as 7, since pandas turns a column of integers into floats once it has a gap."""
    if math.isnan(value):
        return ""
    if not float(value).is_integer():
        return Decimals(value)
    if np.spacing(abs(value)) > 1:
        return NotText(
            f"{value}, whose last digits are lost; keep that column as text", amount=str(value)
        )
    return str(int(value))


def build_table(
    source: object, header: Sequence[Any], records: Iterable[tuple[str, Sequence[Any]]]
) -> Cells:
    """Builds a table from its header, and from each record's place and values.

    Blank rows, repeats of the header and columns without a name are left out.
    """
    names = list(map(column_name, header))
    repeated = [name for name, count in collections.Counter(names).items() if name and count > 1]
    require(not repeated, f"{source} has the column {some_of(repeated)} twice; rename one.")
    columns = {n: str(as_cell(h)).strip("\ufeff ") for n, h in zip(names, header, strict=True) if n}
    rows = []
    for position, (place, values) in enumerate(records):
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
            rows.append(Record(place, cells, position))
    return Cells(columns, rows)


def header_score(cells: Iterable[Any], known_columns: Collection[str]) -> int:
    """How much a row looks like the header, or 0 if it holds no known column name.

    More known names score higher. A tie goes to a row of several cells, as a lone one may be a
    title.
    """
    names = set(map(column_name, cells)) - {""}
    known = len(names.intersection(known_columns))
    return known and 2 * known + (len(names) > 1)


def no_header_error(source: object, beginning: str, known_columns: Collection[str]) -> UserError:
    if not beginning:
        return UserError(f"{source} is empty; give it a header and some rows.")
    flags = ", or give --sentence_column or --image_column" if "image" in known_columns else ""
    return UserError(
        f"{source} has no header with a column {' or '.join(map(repr, list(known_columns)[:2]))}; "
        f"it begins {beginning[:100]!r}. Add a header, or correct the column's name{flags}."
    )
