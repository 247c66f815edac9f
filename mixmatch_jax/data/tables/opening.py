"""`open_table`, by which every command reads and checks a user's table before any long work."""

import collections
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from etils import epath

from mixmatch_jax.data.dataset import NO_IMAGE
from mixmatch_jax.data.media.copies import Copies, is_url
from mixmatch_jax.data.media.pictures import Decoding, checked_files
from mixmatch_jax.data.media.videos import DEFAULT_FRAMES
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.image_lookup import precomputed_features
from mixmatch_jax.data.readers.text_files import read_text
from mixmatch_jax.data.tables import joining
from mixmatch_jax.data.tables.cells import Record, as_cell
from mixmatch_jax.data.tables.datasets import SHARD
from mixmatch_jax.data.tables.formats import Shards, Source, path_of
from mixmatch_jax.data.tables.label_cells import LabelCellReader
from mixmatch_jax.data.tables.labels import (
    ambiguous_labels,
    class_name,
    require_classes,
    require_no_near_match,
)
from mixmatch_jax.data.tables.parsing import read_entries
from mixmatch_jax.data.tables.picture_cells import has_video_suffix, located
from mixmatch_jax.data.tables.table import Entry, Table, labels_in
from mixmatch_jax.data.tables.values import coding_of, problems_in
from mixmatch_jax.errors import Problems, require, some_of
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import KINDS, MULTIPLE, SEPARATOR, SINGLE, SOFT, Task, scores_of

Tables: TypeAlias = "Source | Sequence[Source]"

_EMPTY_ROW = "the row has no sentence and no picture; fill it, delete it, or give --drop_missing"
Classes: TypeAlias = epath.PathLike | Sequence[Any] | Mapping[Any, Any] | None

logger = logging.getLogger(__name__)


class Reader(Protocol):
    """The trained model that is to read a table."""

    config: ModelConfig
    task: Task
    reads_text: bool

    def problem(self, sentence: str, images: Sequence[str], fields: Sequence[str]) -> str | None:
        """Why the model cannot read a row, if it cannot."""


def open_table(
    sources: Tables,
    options: Options,
    model: Reader | None = None,
    *,
    labels: bool = True,
    classes: Sequence[str] = (),
    splits: Callable[[Table], Collection[str]] | None = None,
) -> Table:
    """Reads a table and its pictures. One error lists all the rows that are wrong.

    Args:
        sources: a file or a DataFrame. In a list, those after the first add labels to it.
        options: the columns, what labels mean, and whether to leave out incomplete rows.
        model: one that must be able to read each row. The names of the columns and the kind of
            label default to those of its own training table.
        labels: whether to read the label, group and split columns.
        classes: class names that need not have a label.
        splits: chooses the splits to keep. The pictures of the others are not opened.
    """
    first, *later = as_sources(sources)
    known = [class_name(name) for name in model.task.classes] if model else classes
    if model:
        table = _read_for(model, first, options, labels, known)
    else:
        table = _without_empty_columns(read_entries(first, options, labels=labels, classes=known))
    table = table.with_entries(_with_gap(e, table.columns, options, model) for e in table.entries)
    table = _with_checked_ids(table)
    for source in later:
        table = joined(table, source, options, known)
    if splits:
        chosen = {*splits(table), ""}  # a misspelt split stays, to be reported
        table = table.with_entries(entry for entry in table.entries if entry.split in chosen)
    if classes and table.kind == SOFT:
        table = _with_listed_answers(table, set(classes))
    _require_clear_labels(table, options, known, model)  # first, as opening pictures takes minutes
    table = with_inputs(_with_codings(table, model), options, model)
    return dataclasses.replace(table, classes=tuple(sorted({*labels_in(table.usable), *classes})))


def with_inputs(table: Table, options: Options, model: Reader | None) -> Table:
    """Opens the rows' files. Refuses a row's problem, and its gap unless that is to be dropped."""
    table = _with_images(table, options, model)
    if model:
        table = table.with_entries(
            e
            if e.gap or e.problem
            else e._replace(gap=model.problem(e.sentence, e.image_ids, e.fields))
            for e in table.entries
        )
    problems, may_drop = Problems(), options.drop_missing and not all(e.gap for e in table.entries)
    for entry in table.entries:
        if not (entry.gap and may_drop) and (problem := entry.gap or entry.problem):
            problems.add(entry.place, problem, entry.row)
    problems.require_none(table.name)
    _warn_of_incomplete_rows(table)
    return table


def relabeled(
    table: Table, labels: Mapping[Any, Any], options: Options, classes: Sequence[str]
) -> Table:
    """An open table with these labels, by id. They are read and checked as its own were."""
    reader = LabelCellReader(_for_kind(options, table.kind, table.separator), table.classes)
    rows = {entry.id: row for row, entry in enumerate(table.entries) if not entry.gap}
    entries, problems = list(table.entries), Problems()
    for id, cell in labels.items():
        with problems.noting(repr(id), id):
            if (row := rows.get(str(as_cell(id)))) is None:
                raise ValueError(f"{table.name} has no train or dev row of this id")
            label = reader.read(Record("", {"label": as_cell(cell)}), "label")
            entries[row] = entries[row]._replace(label=label)
    table, known = table.with_entries(entries), {*table.classes, *classes}
    if classes and table.kind == SOFT:
        table = _with_listed_answers(table, set(classes))
    names = {*labels_in(table.entries), *classes}
    for name, problem in ({} if options.literal_labels else ambiguous_labels(names)).items():
        if name not in known:
            problems.add(repr(name), problem)
    problems.require_none("Cannot use the labels")
    _require_clear_labels(table, options, classes, None)
    return dataclasses.replace(table, classes=tuple(sorted({*labels_in(table.usable), *classes})))


def as_sources(tables: Tables) -> list[Source]:
    """The first table, which may be given as several shards, and then those that add labels."""
    sources = list(tables) if type(tables) in (list, tuple) else [tables]  # type: ignore[arg-type]
    require(sources, "There is no table; give a file's path or a DataFrame.")
    paths = map(path_of, sources)
    shards = list(itertools.takewhile(lambda path: path and SHARD.fullmatch(path.name), paths))
    return [Shards(shards), *sources[len(shards) :]] if len(shards) > 1 else sources  # type: ignore[arg-type]


def listed_classes(classes: Classes) -> dict[str, str]:
    """Each listed class, with the words that describe it. Those are its name unless given.

    A line of a file, or an entry of a list, describes its class after " = " or a tab.
    """
    if isinstance(classes, str | os.PathLike):
        # A spreadsheet saves a name that holds a comma in quotes.
        lines = read_text(folders.as_path(classes)).split("\n")
        entries = [re.sub(r'^"(.*)"$', r"\1", line.strip()) for line in lines]
        require(any(entries), f"{classes} names no class; put one on each line.")
    elif isinstance(classes, Mapping):
        entries = [f"{name}\t{w if isinstance(w, str) else ''}" for name, w in classes.items()]
    else:
        require(getattr(classes, "ndim", 1) == 1, "classes is a table; give one of its columns.")
        entries = [] if classes is None else list(map(str, classes))
    listed: dict[str, str] = {}
    for entry in filter(str.strip, entries):
        parts = entry.partition("\t") if "\t" in entry else entry.partition(" = ")
        name, words = class_name(parts[0]), " ".join(parts[2].split())
        require(name, f"--classes describes {words[:80]!r} without a label; put one before it.")
        require(
            listed.setdefault(name, words or name) == (words or name),
            f"--classes describes {name[:80]!r} in two ways; keep one.",
        )
    return listed


def _read_for(
    model: Reader, source: Source, options: Options, labels: bool, classes: Collection[str]
) -> Table:
    task, remembered = model.task, model.config.columns
    if options.soft_labels:
        asked, flag = SOFT, "--soft_labels"
    else:
        asked, flag = (MULTIPLE if options.label_separator else SINGLE), "--label_separator"
    require(
        task.kind in (asked, SOFT) or asked == SINGLE,
        f"The model was trained with {KINDS[task.kind]}, so it cannot be used with "
        f"{KINDS[asked]}; leave out {flag}.",
    )
    options = _for_kind(options, task.kind, options.label_separator or task.separator)
    table = read_entries(
        source, options, labels=labels, kind_is_settled=True, remembered=remembered, classes=classes
    )
    given, found = options.columns, table.columns
    known_inputs = {(remembered or {}).get("sentence"), *model.config.fields}
    for kind, flag in (("texts", "--sentence_column"), ("features", "--feature_columns")):
        wanted = (remembered or {}).get(kind, ())
        named = getattr(found, kind)
        is_moved = any(a != b and a in known_inputs for a, b in zip(named, wanted, strict=False))
        require(
            len(named) == len(wanted) and not is_moved,
            f"The model reads {some_of(wanted, 30) or 'no column'} where {flag} names "
            f"{some_of(named, 30) or 'none'}; name them in that order, or leave it out.",
        )
    wants_text = model.reads_text and (not remembered or remembered["sentence"])
    for kind, absent in (
        ("sentence", wants_text and not found.sentence and given.sentence is None),
        ("image", task.num_images and not found.images and not given.images),
    ):
        require(
            not absent,
            f"{table.name} has no {kind} column, and the model reads one; name it with "
            f"--{kind}_column, or give --{kind}_column= to go without.",
        )
    return table


def _for_kind(options: Options, kind: str, separator: str | None) -> Options:
    """The options with which labels are read as this kind."""
    separator = separator or (SEPARATOR if kind == MULTIPLE else None)
    return dataclasses.replace(options, label_separator=separator, soft_labels=kind == SOFT)


def joined(table: Table, source: Source, options: Options, classes: Collection[str]) -> Table:
    """The table with the labels of a later one."""
    options = _for_kind(options, table.kind, table.separator)
    later = read_entries(
        source,
        dataclasses.replace(options, columns=Columns(), images=None),
        adds_labels_to=table,
        remembered=dataclasses.asdict(table.columns),
        classes={*classes, *labels_in(table.usable)},
    )
    if later.kind != table.kind:  # its cells have shown that a row may have several labels
        entries = (
            entry._replace(label=((entry.label, 1.0),)) if isinstance(entry.label, str) else entry
            for entry in table.entries
        )
        table = table.with_entries(entries, kind=later.kind, separator=later.separator)
    return joining.with_labels(table, later)


def _without_empty_columns(table: Table) -> Table:
    """Treats a sentence or picture column that is empty in every row as absent."""
    columns, entries = table.columns, table.entries
    has_text, has_pictures = any(e.sentence for e in entries), any(any(e.images) for e in entries)
    if columns.sentence and has_pictures and not has_text:
        logger.warning(f"The column {columns.sentence!r} is empty, so no text is used.")
        columns = dataclasses.replace(columns, sentence=None)
    if columns.images and has_text and not has_pictures:
        logger.warning(f"The column {columns.images[0]!r} is empty, so no picture is used.")
        columns = dataclasses.replace(columns, images=())
        entries = [entry._replace(images=()) for entry in entries]
    return table.with_entries(entries, columns=columns)


def _lacks(entry: Entry, columns: Columns) -> str | None:
    """Which of its inputs a row lacks, if any."""
    if columns.sentence and not entry.sentence:
        return "a sentence"
    return None if all(entry.images) else "a picture"


def _with_gap(entry: Entry, columns: Columns, options: Options, model: Reader | None) -> Entry:
    if entry.gap:  # a cell that cannot be parsed is a mistake to mend, before anything is learned
        return entry if model else entry._replace(gap=None, problem=entry.gap)
    needs_content = columns.sentence or columns.images  # an empty feature is a value of its own
    if needs_content and not (entry.sentence or any(entry.images) or any(entry.fields)):
        return entry._replace(gap=_EMPTY_ROW)
    if options.drop_missing and (lacking := _lacks(entry, columns)):
        return entry._replace(gap=f"it lacks {lacking}")
    return entry


def _with_codings(table: Table, model: Reader | None) -> Table:
    """Decides how the feature columns are read, unless a model has, and checks their cells."""
    columns, entries, codings = table.columns, list(table.entries), {}
    rows = [row for row, entry in enumerate(entries) if not (entry.gap or entry.problem)]
    for place, name in enumerate(columns.features, len(columns.texts)):
        cells = [entries[row].fields[place] for row in rows]
        codings[place] = model.config.codings[place] if model else coding_of(cells)
        for at, cause in problems_in(cells, codings[place]):
            entry, cause = entries[rows[at]], f"the column {name!r} {cause}"
            entries[rows[at]] = (
                entry._replace(gap=cause) if model else entry._replace(problem=cause)
            )
    return table.with_entries(entries, codings=codings)


def _with_checked_ids(table: Table) -> Table:
    """Rows that are left out do not count, since exports repeat an id on blank extra rows."""
    counts = collections.Counter(entry.id for entry in table.entries if not entry.gap)

    def problem(id: str) -> str | None:
        if not id:
            return f"the cell {table.columns.id!r} is empty"
        cause = f", as a spreadsheet has rounded it; {joining.SPREADSHEET_ADVICE}"
        repeated = f"the id {id[:80]!r} is repeated{cause if joining.is_rounded(id) else ''}"
        return repeated if counts[id] > 1 else None

    return table.with_entries(e._replace(problem=e.problem or problem(e.id)) for e in table.entries)


def _with_listed_answers(table: Table, listed: set[str]) -> Table:
    """Drops the soft answers that are not listed. As in VQA, rare answers are too many to learn."""

    def kept(entry: Entry) -> Entry:
        pairs = tuple(pair for pair in scores_of(entry.label).items() if pair[0] in listed)
        return entry if entry.label is None else entry._replace(label=pairs)

    return table.with_entries(map(kept, table.entries))


def _require_clear_labels(
    table: Table, options: Options, known: Collection[str], model: Reader | None
) -> None:
    """Refuses labels that look like measurements, lists, or another spelling of a class."""
    names = labels_in(table.usable)
    # People always give some answers that no model has.
    if (new := set(names).difference(known)) and not (model and table.kind == SOFT):
        require_classes(names, table.name, literal=options.literal_labels, kind=table.kind)
        if not options.literal_labels:
            require_no_near_match(new, known, table.name, listed=not model)
    if known and not model:
        source = f"{table.name}, with --classes,"
        require_classes([*names, *known], source, literal=True, kind=table.kind)


def _with_images(table: Table, options: Options, model: Reader | None) -> Table:
    """Gives each row its images' ids, or a gap if one of them cannot be read."""
    places, columns = table.places_by_file(), table.columns
    pictures: Mapping[str, Any] = {}
    causes: dict[str, str] = {}
    if options.features and places:
        require(not options.images, "Give --features or --images, not both.")
        features = precomputed_features(places, options, source=table.name)
        ids = {name: [id] for name, id in features.ids.items()}
        if model:  # `prepare` reads them only once, as it writes them
            pictures = features.for_model(model.config)
            causes = {name: "it has no features" for name in ids if ids[name][0] not in pictures}
    else:
        # A stray animation must not cost several picture columns their order.
        has_clips = len(columns.images) == 1 or any(map(has_video_suffix, places))
        usual = DEFAULT_FRAMES if has_clips else None
        decoding = Decoding.recorded_in(model.config.columns) if model else Decoding(usual)
        decoding = dataclasses.replace(decoding, frames=options.frames or decoding.frames)
        local = [name for name in places if not is_url(name)]
        paths, causes = located(local, table.folder, search=bool(options.images))
        fetched, dead = Copies(options.cache).of_urls(list(filter(is_url, places)))
        paths, causes = paths | fetched, causes | dead
        files, decoded = list(dict.fromkeys(paths.values())), options.prediction_cache().knows
        found, bad, decoding = checked_files(files, decoding, decoded, choose_bits=not model)
        causes |= {name: bad[path] for name, path in paths.items() if path in bad}
        ids = {name: [p.id for p in found[path]] for name, path in paths.items() if path in found}
        pictures = {each.id: each for of_file in found.values() for each in of_file}
        columns = dataclasses.replace(columns, **dataclasses.asdict(decoding))

    def opened(entry: Entry) -> Entry:
        if entry.gap or entry.problem:
            return entry
        if name := next(filter(causes.__contains__, entry.files), None):
            file = re.split(r"[/\\]", name.partition("?")[0] if is_url(name) else name)[-1]
            return entry._replace(place=f"{entry.place}: {file}", gap=causes[name])
        image_ids = (id for name in entry.files for id in ids.get(name, [NO_IMAGE]))
        return entry._replace(image_ids=tuple(image_ids))

    return table.with_entries(map(opened, table.entries), columns=columns, pictures=pictures)


def _warn_of_incomplete_rows(table: Table) -> None:
    of_all = f"of {len(table.entries):,} rows are incomplete"
    if dropped := [f"{e.place} ({e.gap.partition(';')[0]})" for e in table.entries if e.gap]:
        logger.warning(f"{len(dropped):,} {of_all} or unusable, and dropped: {some_of(dropped)}.")
    lacking = ((entry.place, _lacks(entry, table.columns)) for entry in table.usable)
    if kept := [f"{place} lacks {what}" for place, what in lacking if what]:
        logger.warning(
            f"{len(kept):,} {of_all}: {some_of(kept)}. They are kept; --drop_missing leaves them "
            "out."
        )
