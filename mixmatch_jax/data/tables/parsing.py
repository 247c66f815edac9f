"""Parsing a table's cells as sentences, pictures and labels. No picture is opened yet."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from mixmatch_jax.data.media.copies import Copies
from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.tables.cells import Record, normalized_text, unescaped
from mixmatch_jax.data.tables.columns import (
    find_columns,
    likely_names,
    picture_names,
    with_remembered_names,
    with_shared_inputs,
)
from mixmatch_jax.data.tables.formats import Source, name_of, path_of, read_table
from mixmatch_jax.data.tables.label_cells import LabelCellReader
from mixmatch_jax.data.tables.labels import ambiguous_labels
from mixmatch_jax.data.tables.picture_cells import picture_cell
from mixmatch_jax.data.tables.table import Entry, Table, labels_in
from mixmatch_jax.data.tables.values import as_typed
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import scores_of

MAX_FILES_PER_ROW = 64
_SPLITS = {"train(ing)?|unlabell?ed": "train", "dev|val(id(ation)?)?": "dev", "testing": "test"}
_INTEGER_AS_FLOAT = re.compile(r"^([0-9]+)\.0+$")  # as pandas writes a column with gaps

Value = TypeVar("Value")


def read_entries(
    source: Source,
    options: Options,
    *,
    labels: bool = True,
    adds_labels_to: Table | None = None,
    kind_is_settled: bool = False,
    remembered: Mapping[str, Any] | None = None,
    classes: Collection[str] = (),
) -> Table:
    """Reads and parses a table. A bad row raises nothing here, and gets a `problem` or a `gap`.

    Args:
        source: a file or a DataFrame.
        options: the names of the columns, and what ambiguous labels mean.
        labels: whether to read the label, group and split columns.
        adds_labels_to: the earlier table that this one only labels. It then needs no inputs.
        kind_is_settled: whether the options alone say if a row may have several labels.
        remembered: the columns of an earlier table, as `Dataset.columns`.
        classes: labels that are known to be classes, and so are never refused as ambiguous.
    """
    name, path, given, classes = name_of(source), path_of(source), options.columns, set(classes)
    copies, holds_pictures = Copies(options.cache), picture_names(given, remembered)
    cells = read_table(
        source,
        *likely_names(given, remembered),
        convert=lambda column, value: copies.of_cell(value) if holds_pictures(column) else value,
    )
    if remembered:
        given = with_remembered_names(given, remembered, cells)
    if not labels:
        given = dataclasses.replace(given, label="", group="", split="")
    if adds_labels_to:
        given = with_shared_inputs(given, adds_labels_to, cells)
        given = dataclasses.replace(given, group="", split="")
    columns = find_columns(cells, dataclasses.replace(options, columns=given), name)
    require(
        adds_labels_to or columns.sentence or columns.images or columns.fields,
        f"{name} needs a column of sentences or of pictures; name one of them.",
    )
    reader = LabelCellReader(options, classes)
    if not kind_is_settled:
        reader.allow_choices(cells.rows, columns.label)
    entries = [_entry(row, columns, str(at), reader) for at, row in enumerate(cells.rows, 1)]
    # The id 1.0 becomes 1 only if all ids are like it, and not where it stands beside 1.1.
    if all(_INTEGER_AS_FLOAT.match(entry.id) for entry in entries if entry.id):
        entries = [entry._replace(id=entry.id.partition(".")[0]) for entry in entries]
    ambiguous = {} if options.literal_labels else ambiguous_labels({*labels_in(entries), *classes})

    def checked(entry: Entry) -> Entry:
        unclear = (ambiguous.get(name) for name in scores_of(entry.label) if name not in classes)
        problem = entry.problem or next(filter(None, unclear), None)
        return entry._replace(problem=problem, row=(columns.id and entry.id) or entry.row)

    beside = "." if not path else path if path.is_dir() else path.parent
    folder = folders.as_path(options.images or beside)
    entries = list(map(checked, entries))
    return Table(
        name, folder, columns, entries, reader.kind, reader.separator, header=cells.columns
    )


def _entry(row: Record, columns: Columns, number: str, labels: LabelCellReader) -> Entry:
    """Parses each cell of a row. An input's error is the row's gap, and any other its problem."""
    errors: dict[str, Any] = {}

    def attempt(
        read: Callable[[Record, str | None], Value], column: str | None, field: str = "problem"
    ) -> Value | None:
        try:
            return read(row, column)
        except ValueError as error:
            errors.setdefault(field, str(error))
            return None

    def cell(column: str | None, parse: Callable[[str], str], field: str = "problem") -> str:
        def read(row: Record, column: str | None) -> str:
            return (text := row.text(column)) and parse(normalized_text(text))

        return attempt(read, column, field) or ""

    entry = Entry(
        place=row.place,
        id=cell(columns.id, unescaped) if columns.id else number,
        sentence=cell(columns.sentence, sentence_text, "gap"),
        images=tuple(attempt(picture_cell, name, "gap") or "" for name in columns.images),
        label=attempt(labels.read, columns.label),
        group=cell(columns.group, lambda text: _INTEGER_AS_FLOAT.sub(r"\1", text)) or None,
        split=attempt(_split_name, columns.split) or "",
        row=row.position,
        fields=tuple(attempt(field_cell, name, "gap") or "" for name in columns.fields),
    )
    if len(entry.files) > MAX_FILES_PER_ROW:
        errors.setdefault("gap", f"the row names more than {MAX_FILES_PER_ROW} files; keep fewer")
    return entry._replace(**errors)


def field_cell(row: Record, column: str | None) -> str:
    """The text of a further text column, or of a feature column."""
    typed = as_typed(row.cells.get(column or "", ""))
    return normalized_text(Record("", {column or "": typed}).text(column))


def _split_name(row: Record, column: str | None) -> str:
    """Normalises a split's name. An unknown one is refused, or a typo would hide training rows."""
    cell = normalized_text(row.text(column)).casefold() or "train"
    for pattern, name in _SPLITS.items():
        if re.fullmatch(pattern, cell):
            return name
    if not cell.startswith("test"):
        raise ValueError(f"the split {cell[:80]!r} is not train, dev, or a name that begins test")
    return cell
