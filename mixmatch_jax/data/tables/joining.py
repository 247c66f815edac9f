"""Adding the labels of a later table to the rows of the first.

A label belongs to a row's content. Its id only says where to look, since ids are reused between
exports, and spreadsheets rewrite them: 007 as 7, 1.10 as 1.1, 4006381333931 as 4.00638E+12.
"""

import bisect
import collections
import dataclasses
import filecmp
import functools
import logging
import os
import re
from decimal import Decimal

from etils import epath

from mixmatch_jax.data.tables.cells import unescaped
from mixmatch_jax.data.tables.labels import decimal_of
from mixmatch_jax.data.tables.picture_cells import path_parts, resolve_path
from mixmatch_jax.data.tables.table import Entry, Table, words_of
from mixmatch_jax.data.tables.values import are_alike
from mixmatch_jax.errors import Problems, require, some_of
from mixmatch_jax.task import scores_of

_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]{1,3})?")
_ROUNDED = re.compile(r"[1-9]([.,][0-9]+)?[eE]\+[0-9]{2,3}|[1-9][0-9]{14}0+")
# One such id, as 007 or 1.10, shows that no spreadsheet has rewritten the column.
_INTACT = re.compile(r"0[0-9]+|[0-9]+\.[0-9]+0|[0-9]{15,}[1-9]")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]?"
_DATE = re.compile(
    rf"(?i)[0-9]{{1,4}}([-/.][0-9]{{1,4}}){{2}}|[0-9]+[-. ]+[^\W\d]{{3,4}}|{_MONTH}[- ][0-9]+"
)
_FEW_ROWS = 8
SPREADSHEET_ADVICE = "import the id column into the spreadsheet as text"

logger = logging.getLogger(__name__)


def is_rounded(id: str) -> bool:
    """Whether an id looks like a long number whose last digits a spreadsheet has dropped."""
    return bool(_ROUNDED.fullmatch(id))


def with_labels(table: Table, later: Table) -> Table:
    """The table with the labels of `later`, which replace any that those rows had."""
    require(
        later.columns.id and later.columns.label,
        f"{later.name} needs the columns {table.columns.id or 'id'!r} and "
        f"{table.columns.label or 'label'!r} to add labels to {table.name}.",
    )
    require(
        table.columns.id or later.columns.sentence or later.columns.images or later.columns.fields,
        f"{table.name} has no id column, so {later.name} needs its sentences or pictures too, to "
        "show that the rows have not moved; add them.",
    )
    finder, problems = _RowFinder(table, later), Problems()
    sources: dict[int, Entry] = {}
    for new in later.entries:
        if new.problem:
            problems.add(new.place, new.problem, new.row)
        elif new.label is not None:
            with problems.noting(f"{new.place}: {new.id[:80]!r}", new.row):
                if sources.setdefault(finder.row_of(new), new).label != new.label:
                    raise ValueError("the id is repeated, with another label")
    problems.require_none(later.name)
    logger.info(f"{later.name} has labels in {len(sources):,} of its {len(later.entries):,} rows.")

    entries, changed = list(table.entries), []
    for row, new in sources.items():
        old = entries[row]
        if old.label is not None and scores_of(old.label) != scores_of(new.label):
            changed.append(old.id)
        entries[row] = old._replace(label=new.label)
    if changed:
        logger.warning(f"{later.name} replaces the earlier labels of {some_of(changed, 20)}.")
    columns = dataclasses.replace(table.columns, label=table.columns.label or later.columns.label)
    return table.with_entries(entries, columns=columns)


class _RowFinder:
    """Finds the row of `table` that a row of `later` stands for."""

    def __init__(self, table: Table, later: Table) -> None:
        self._table, self._later, self._entries = table, later, table.entries
        self._by_id = collections.defaultdict(list)
        for row, entry in enumerate(table.entries):
            self._by_id[entry.id].append(row)
        numbers = filter(_NUMBER.fullmatch, self._by_id)
        self._numbers = sorted((decimal_of(id), id) for id in numbers)
        self._ranks = {id: rank for rank, (_, id) in enumerate(self._numbers)}
        self._ids_are_intact = any(_INTACT.fullmatch(entry.id) for entry in later.entries)

    def row_of(self, new: Entry) -> int:
        """Raises ValueError with the cause if there is not exactly one such row."""
        exact = self._by_id.get(new.id, [])
        has_content = bool(new.sentence or any(new.files)) or not self._table.columns.id
        ids = range(0) if self._ids_are_intact and exact else self._alike(new.id)
        if has_content and len(ids) > _FEW_ROWS:  # a thousand barcodes may round to one number
            near = {row: self._ranks.get(self._entries[row].id, -1) for row in self._like(new)}
            rows = [row for row, rank in near.items() if rank in ids] or self._rows_of(ids[:1])
        else:
            rows = self._rows_of(ids[: _FEW_ROWS + 1]) or exact
        if has_content and not rows and _DATE.fullmatch(new.id):
            rows = self._like(new)
        if not rows:
            cause = f", which a spreadsheet may have rewritten; {SPREADSHEET_ADVICE}"
            rewritten = is_rounded(new.id) or _DATE.fullmatch(new.id)
            raise ValueError(
                f"{self._table.name} has no row of this id{cause if rewritten else ''}"
            )
        if has_content:
            rows = [row for row in rows if self._same_content(new, self._entries[row])]
            rows = [row for row in rows if row in exact] or rows
        if not rows:
            remedy = "join the tables into one, with ids of their own, if they have other rows"
            raise ValueError(
                f"{self._table.name} has other content in that row; "
                f"{remedy if self._table.columns.id else 'restore its order'}"
            )
        rows = [row for row in rows if not self._entries[row].gap] or rows[:1]
        found = {self._entries[row].id for row in rows}
        if len(found) > 1 or (is_rounded(new.id) and not has_content and found != {new.id}):
            raise ValueError(
                "a spreadsheet may have rewritten this id, so it could be another row's; keep the "
                f"rows' sentences or pictures in the table, or {SPREADSHEET_ADVICE}"
            )
        return rows[0]

    def _alike(self, id: str) -> range:
        """The ranks of the ids that are this number, to the digits that it shows."""
        if not _NUMBER.fullmatch(id):
            return range(0)
        value, margin = decimal_of(id), Decimal(0)
        if is_rounded(id):  # spreadsheets keep 15 digits
            margin = max(Decimal(1).scaleb(int(value.as_tuple().exponent)), value.scaleb(-14))
        start = bisect.bisect_left(self._numbers, value - margin, key=lambda pair: pair[0])
        end = bisect.bisect_right(self._numbers, value + margin, key=lambda pair: pair[0])
        return range(start, end)

    def _rows_of(self, ranks: range) -> list[int]:
        return [row for rank in ranks for row in self._by_id[self._numbers[rank][1]]]

    def _like(self, new: Entry) -> list[int]:
        """The rows with this sentence or, if they are fewer, with a first file of this name."""
        found = (self._by_content.get(key) for key in (_words(new), _file_name(new)))
        return min(filter(None, found), key=len, default=[])

    @functools.cached_property
    def _by_content(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, entry in enumerate(self._entries):
            for key in {_words(entry), _file_name(entry)} - {""}:
                rows[key].append(row)
        return rows

    def _same_content(self, new: Entry, old: Entry) -> bool:
        """An empty cell contradicts nothing, unless rows are known only by their position."""
        strict, columns = not self._table.columns.id, self._later.columns
        if (new.sentence or (strict and columns.sentence)) and _words(new) != _words(old):
            return False
        if not all(map(are_alike, new.fields, old.fields)):
            return False
        if not (any(new.files) or (strict and columns.images)):
            return True
        new_files, old_files = (list(filter(None, each.files)) for each in (new, old))
        return len(new_files) == len(old_files) and all(map(self._same_file, new_files, old_files))

    def _same_file(self, new: str, old: str) -> bool:
        known = resolve_path(self._table.folder, old)
        for folder in (self._later.folder, self._table.folder):
            if os.path.isfile(path := resolve_path(folder, new)) and os.path.isfile(known):
                return filecmp.cmp(path, known, shallow=False)
        return _ends_alike(new, old, known)


def _ends_alike(new: str, old: str, known: epath.Path) -> bool:
    """Compares the paths of a picture that cannot be opened, as when its table has been moved."""
    parts, old_parts = path_parts(new), path_parts(old)
    return parts[-len(old_parts) :] == old_parts or path_parts(str(known))[-len(parts) :] == parts


def _words(entry: Entry) -> str:
    return words_of(unescaped(entry.sentence.replace("\r", "\n")))


def _file_name(entry: Entry) -> str:
    return "".join(path_parts("".join(entry.files[:1]))[-1:])
