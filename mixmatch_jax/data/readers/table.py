"""A user's own table of sentences, pictures and some labels, as checked rows."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from etils import epath

from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.data.readers.cells import Row, plain
from mixmatch_jax.data.readers.columns import find_columns, likely_names, recalled
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.labels import ambiguous_labels, class_name
from mixmatch_jax.data.readers.spreadsheet import Source, name_of, path_of, read_table
from mixmatch_jax.errors import Problems, UserError
from mixmatch_jax.runtime import folders

_SPLITS = {"train(ing)?|unlabell?ed": "train", "dev|val(id(ation)?)?": "dev", "testing": "test"}
# Our own CSV files put this before text that a spreadsheet would run as a formula.
_APOSTROPHE = re.compile(r"(?:^|(?<=[;\t\n]))'(?=[ \"]*+[=+\-@＝＋－＠])")
_FLOAT = re.compile(r"^([0-9]+)\.0+$")  # an integer, as pandas writes it in a column of floats
_EMPTY = "the row has no sentence and no picture; fill it, delete it, or give --drop_missing"


class Entry(NamedTuple):
    """A row. Its images are still names, and so is its label. A missing sentence or image is "".

    `problem` says why the row cannot be used. Its other fields hold what could be read.
    """

    place: str
    id: str
    sentence: str
    images: tuple[str, ...]
    label: str | None = None
    group: str | None = None
    split: str | None = None
    problem: str | None = None


class Entries(NamedTuple):
    """`name` is for messages, and `folder` is where the pictures' relative paths start."""

    name: str
    folder: epath.Path
    columns: Columns
    entries: list[Entry]

    def problems(self) -> Problems:
        problems = Problems()
        for entry in self.entries:
            if entry.problem:
                problems.add(entry.place, entry.problem)
        return problems

    def lacks_input(self, entry: Entry) -> bool:
        """Whether the row's cell is empty in a column of sentences or pictures."""
        has_gap = not all(entry.images) or bool(self.columns.sentence and not entry.sentence)
        return has_gap and entry.problem in (None, _EMPTY)


def read_entries(
    source: Source,
    options: Options,
    *,
    labels: bool = True,
    inputs: bool = True,
    remembered: Mapping[str, Any] | None = None,
    classes: Collection[str] = (),
) -> Entries:
    """Without an id column, rows are numbered from 1.

    Args:
        source: a file or a DataFrame.
        options: the names of the columns, and what ambiguous labels mean.
        labels: whether to read the label, group and split columns.
        inputs: whether to read the sentence and image columns.
        remembered: the columns of the table that a model learned from, as `Dataset.columns`.
        classes: a model's classes. These labels are not ambiguous.
    """
    name, path, given = name_of(source), path_of(source), options.columns
    table = read_table(source, *likely_names(given, remembered))
    if remembered:
        given = recalled(given, remembered, table)
    if not labels:
        given = dataclasses.replace(given, label="", group="", split="")
    if not inputs:
        given = dataclasses.replace(given, sentence="", images=("",))
    columns = find_columns(table, dataclasses.replace(options, columns=given), name)
    if inputs and not (columns.sentence or columns.images):
        raise UserError(f"{name} needs a column of sentences or of pictures; name one of them.")
    missing = set(map(class_name, options.missing_labels))
    entries = [_entry(row, columns, str(at), missing) for at, row in enumerate(table.rows, 1)]
    if all(_FLOAT.match(entry.id) for entry in entries):  # not where 1.0 stands beside 1.1
        entries = [entry._replace(id=entry.id.partition(".")[0]) for entry in entries]
    names = {entry.label for entry in entries if entry.label}
    doubts = {} if options.literal_labels else ambiguous_labels(names.union(classes))
    ids = collections.Counter(entry.id for entry in entries)

    def problem(entry: Entry) -> str | None:
        if ids[entry.id] > 1:
            return f"the id {entry.id[:80]!r} is repeated"
        if entry.label in doubts and entry.label not in classes:
            return doubts[entry.label]
        return _EMPTY if inputs and not (entry.sentence or any(entry.images)) else None

    folder = folders.as_path(options.images or (path.parent if path else "."))
    checked = [entry._replace(problem=entry.problem or problem(entry)) for entry in entries]
    return Entries(name, folder, columns, checked)


def _entry(row: Row, columns: Columns, number: str, missing_labels: Collection[str]) -> Entry:
    problems = []

    def cell(column: str | None, parse: Callable[[str], str] = str) -> str:
        try:
            text = row.text(column).encode().decode()  # JSON can spell half of a surrogate pair
            return text and parse(text)
        except ValueError as error:
            problems.append(str(error))
            return ""

    label = cell(columns.label, lambda text: class_name(_name(text)))
    entry = Entry(
        place=row.place,
        id=cell(columns.id, _name) if columns.id else number,
        sentence=cell(columns.sentence, lambda text: sentence_text(plain(text))),
        images=tuple(map(cell, columns.images)),
        label=label if label and label not in missing_labels else None,
        group=cell(columns.group, lambda text: _FLOAT.sub(r"\1", plain(text))) or None,
        split=cell(columns.split, _split_name) or None,
    )
    if not entry.id:
        problems.append(f"the cell {columns.id!r} is empty")
    return entry._replace(problem=problems[0] if problems else None)


def _name(text: str) -> str:
    return _APOSTROPHE.sub("", plain(text))


def _split_name(cell: str) -> str:
    """A misspelt split would silently keep its rows from training."""
    cell = plain(cell).casefold()
    for pattern, name in _SPLITS.items():
        if re.fullmatch(pattern, cell):
            return name
    if not cell.startswith("test"):
        raise ValueError(f"the split {cell[:80]!r} is not train, dev, or a name that begins test")
    return cell
