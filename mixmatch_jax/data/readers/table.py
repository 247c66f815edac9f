"""A user's own table of sentences, images and some labels."""

import collections
import logging
import re
import unicodedata
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers import image_supply
from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.data.readers.corpus import Columns, Corpus, Options, Splits
from mixmatch_jax.data.readers.holdout import regrouped, with_dev
from mixmatch_jax.data.readers.labels import class_list, class_name
from mixmatch_jax.data.readers.spreadsheet import Row, Table, column_name, read_table
from mixmatch_jax.errors import Problems, require, some_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.tasks.task import Task

_SPLITS = {"train(ing)?|unlabell?ed": "train", "dev|val(id(ation)?)?": "dev", "testing": "test"}
_NUMBERED_IMAGE = re.compile(r"image[ _-]?(\d+)")

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A row whose cells have been checked. Its images are still names, and so is its label."""

    place: str
    id: str
    sentence: str
    images: tuple[str, ...]
    label: str | None = None
    group: str | None = None
    split: str | None = None


def read_table_corpus(source: epath.Path, options: Options, cache: epath.Path) -> Corpus:
    table = read_table(source, options.columns.sentence or "sentence")
    columns = find_columns(table, options.columns, source)
    if not columns.label:
        logger.warning(f"{source} has no label column, so no row has a label; see --label_column.")
    problems = Problems()
    entries = parse_rows(table.rows, columns, problems)
    supply = find_images(entries, source, options, cache, problems)
    classes = class_list((entry.label for entry in entries if entry.label), source)
    splits = _splits(entries, regrouped([as_example(entry, supply, classes) for entry in entries]))
    if "train" in splits and "dev" not in splits:
        # Rows that the store will drop must not count as what train keeps of a class.
        stored = set(supply.ids.values())
        whole = [each for each in splits["train"] if stored.issuperset(each.images)]
        lacking = [each for each in splits["train"] if not stored.issuperset(each.images)]
        splits |= with_dev(whole)
        splits["train"] += lacking * bool(whole)
    return supply.corpus(Task(classes, len(columns.images), ordered=True), splits)


def find_columns(table: Table, given: Columns, source: epath.Path) -> Columns:
    """The table's name for each kind of column that it has."""
    present = f"it has {some_of(table.columns, 30)}"

    def found(kind: str, name: str | None, needed: bool = False) -> str | None:
        wanted = column_name(name or kind)
        require(
            wanted in table.columns or not (name or needed),
            f"{source} has no column {wanted!r}, {present}; choose one with --{kind}_column.",
        )
        return wanted if wanted in table.columns else None

    matches = filter(None, map(_NUMBERED_IMAGE.fullmatch, table.columns))
    numbered = [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]
    require(
        given.images or not (numbered and "image" in table.columns),
        f"{source} has both image and {some_of(numbered)}; choose with --image_column.",
    )
    return Columns(
        sentence=found("sentence", given.sentence, needed=True),
        images=tuple(str(found("image", name)) for name in given.images or numbered or ["image"]),
        label=found("label", given.label),
        id=found("id", given.id),
        group=found("group", given.group),
        split=found("split", given.split),
    )


def parse_rows(rows: list[Row], columns: Columns, problems: Problems) -> list[Entry]:
    """Without an id column, rows are numbered from 1."""
    entries = []
    for number, row in enumerate(rows, 1):
        with problems.noting(row.place):
            entries.append(_entry(row, columns, str(number)))
    places = collections.defaultdict(list)
    for entry in entries:
        places[entry.id].append(entry.place)
    for name, repeats in places.items():
        if len(repeats) > 1:
            problems.add(some_of(repeats, 20), f"the id {name[:80]!r} is repeated")
    return entries


def _entry(row: Row, columns: Columns, number: str) -> Entry:
    def cell(column: str | None) -> str | None:
        text = row.cells.get(column or "")
        return text and unicodedata.normalize("NFC", text.encode().decode())

    for column in (*columns.images, columns.id):
        if column and column not in row.cells:
            raise ValueError(f"the cell {column!r} is empty")
    label = cell(columns.label)
    return Entry(
        place=row.place,
        id=cell(columns.id) or number,
        sentence=sentence_text(cell(columns.sentence)),
        images=tuple(row.cells[column] for column in columns.images),
        label=label and class_name(label),
        group=cell(columns.group),
        split=_split_name((cell(columns.split) or "train").casefold()),
    )


def _split_name(cell: str) -> str:
    """A misspelt split would silently keep its rows from training."""
    for pattern, name in _SPLITS.items():
        if re.fullmatch(pattern, cell):
            return name
    if not cell.startswith("test"):
        raise ValueError(f"the split {cell[:80]!r} is not train, dev, or a name that begins test")
    return cell


def find_images(
    entries: list[Entry],
    source: epath.Path,
    options: Options,
    cache: epath.Path,
    problems: Problems,
) -> image_supply.Supply:
    """`problems` are raised together with those of the images."""
    places = collections.defaultdict(list)
    for entry in entries:
        for name in entry.images:
            places[name].append(entry.place)
    if not entries:
        problems.require_none(source)
    if options.features and not options.images:
        return image_supply.ready_made(places, options, problems, source=source)
    folder = folders.as_path(options.images) if options.images else source.parent
    paths = {name: image_supply.located(folder, name) for name in places}
    return image_supply.from_pictures(paths, places, options, cache, problems, source=source)


def as_example(entry: Entry, supply: image_supply.Supply, classes: tuple[str, ...]) -> Example:
    """Rows are one statement if they have the same sentence and are in the same given group."""
    images = supply.ids_of(entry.images)
    # Named after an image and not a row, so that inserting rows moves no others into dev.
    group = f"group {entry.group}" if entry.group else f"image {images[0]}"
    label = classes.index(entry.label) if entry.label else None
    statement = f"{group}: {entry.sentence}" if entry.group else f"row {entry.id}"
    return Example(entry.id, entry.sentence, images, label, group, statement)


def _splits(entries: list[Entry], examples: list[Example]) -> Splits:
    splits: Splits = {}
    for entry, example in zip(entries, examples, strict=True):
        splits.setdefault(entry.split or "train", []).append(example)
    trained = {example.group for example in splits.get("train", [])}
    for name, split in splits.items():
        if name != "train" and (shared := [each.id for each in split if each.group in trained]):
            logger.warning(
                f"The rows {some_of(shared)} of {name} share an image or a group with train, "
                "so their scores may flatter a model."
            )
    return splits
