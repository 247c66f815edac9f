"""A user's table, checked against the classifier that is to read it."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from mixmatch_jax.data.feature_spool import feature_rows
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.labels import class_name
from mixmatch_jax.data.readers.spreadsheet import Source
from mixmatch_jax.data.readers.table import Entries, Entry, read_entries
from mixmatch_jax.data.rows import Rows, remembered_frames, table_rows
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.inference.classifier import Classifier, Outputs
from mixmatch_jax.tasks.task import KINDS, MULTIPLE, SEPARATOR, SINGLE, SOFT, Task

SETTINGS = (
    *("images", "cache", "drop_missing", "frames"),
    *("missing_labels", "literal_labels", "label_separator", "soft_labels"),
)
"""The keyword arguments of `table_options`, besides the names of columns."""

logger = logging.getLogger(__name__)


class CheckedTable(NamedTuple):
    """`rows` has one row for each of the entries that have no problem."""

    table: Entries
    rows: Rows
    cache: VectorCache

    @property
    def entries(self) -> list[Entry]:
        return self.table.entries

    @property
    def columns(self) -> Columns:
        return self.table.columns

    def task(self, classes: Sequence[str]) -> Task:
        """What a model that learns from these rows is asked."""
        return self.table.task(classes, self.rows.images)

    @property
    def usable(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.problem]

    def outputs(self, model: Classifier) -> Iterator[Outputs]:
        with tqdm(total=len(self.rows), desc="rows", unit="", delay=5, leave=False) as bar:
            for chunk in model.outputs(self.rows, self.cache):
                bar.update(len(chunk.features))
                yield chunk


def read_for(model: Classifier, source: Source, options: Options, *, labels: bool) -> Entries:
    """With the columns and separator that the model remembers, where `options` gives no others."""
    classes = {class_name(name) for name in model.classes}
    options = _labels_as_in(model.task, options)
    remembered = model.config.columns
    table = read_entries(source, options, labels=labels, remembered=remembered, classes=classes)
    given, found = options.columns, table.columns
    wants_text = model.inputs.reads_text and (not remembered or remembered["sentence"])
    for kind, absent in (
        ("sentence", wants_text and not found.sentence and given.sentence is None),
        ("image", model.task.num_images and not found.images and not given.images),
    ):
        require(
            not absent,
            f"{table.name} has no {kind} column, and the model reads one; name it with "
            f"--{kind}_column, or give --{kind}_column= to go without.",
        )
    return table


def _labels_as_in(task: Task, options: Options) -> Options:
    asked = SOFT if options.soft_labels else MULTIPLE if options.label_separator else SINGLE
    require(
        task.kind in (asked, SOFT) or asked == SINGLE,
        f"The model was trained with {KINDS[task.kind]}, so it cannot be used with "
        f"{KINDS[asked]}; leave out --{'soft_labels' if asked == SOFT else 'label_separator'}.",
    )
    usual = SEPARATOR if task.kind == MULTIPLE else None
    separator = options.label_separator or task.separator or usual
    return dataclasses.replace(options, label_separator=separator, soft_labels=task.kind == SOFT)


def checked(
    table: Entries,
    options: Options,
    model: Classifier | None = None,
    cache: VectorCache | None = None,
) -> CheckedTable:
    """Refuses all bad rows at once, before any is encoded, unless `drop_missing` excuses them.

    Without a cache of their own, commands use what the user's cache holds, and add nothing to it.
    """
    cache = cache or VectorCache(options.cache, read_only=options.cache is None)
    gaps = {entry.place for entry in table.entries if table.lacks_input(entry)}
    if options.features:
        assert model
        table, rows, extractor = feature_rows(table, options)
        own = model.config.extractor
        require(
            not (own and extractor) or own.matches(extractor),
            f"The model reads features from {own}, and these are from {extractor}; "
            "give its own, or their name with --extractor.",
        )
    else:
        remembered = remembered_frames(model.config.columns) if model else None
        table, rows = table_rows(table, cache, options.frames or remembered)

    def problem(entry: Entry, images: Sequence[str]) -> str | None:
        if options.drop_missing and entry.place in gaps:
            return "its sentence or a picture is missing"
        return model.inputs.problem(entry.sentence, images) if model else None

    entries = [
        entry._replace(problem=entry.problem or problem(entry, images))
        for entry, images in zip(table.entries, rows.images, strict=True)
    ]
    usable = [row for row, entry in enumerate(entries) if not entry.problem]
    table = table._replace(entries=entries)
    if not (options.drop_missing and usable):
        table.problems().require_none(table.name)
    if bad := [f"{entry.place} ({entry.problem})" for entry in entries if entry.problem]:
        logger.warning(f"{len(bad):,} of {len(entries):,} rows cannot be used: {some_of(bad)}.")
    elif gaps:
        logger.warning(
            f"{len(gaps):,} rows lack a sentence or a picture; the rest of each is used."
        )
    rows = rows.subset(usable)
    are_sets = not table.task((), rows.images).ordered
    return CheckedTable(table, dataclasses.replace(rows, are_sets=are_sets), cache)


def table_options(
    *,
    sentence_column: str | None = None,
    image_column: str | list[str] | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    **others: Any,
) -> Options:
    """From keyword arguments that are named as the flags are."""
    images = [image_column] if isinstance(image_column, str) else image_column
    columns = Columns(
        sentence_column,
        () if images is None else tuple(images or [""]),
        *(label_column, id_column, group_column, split_column),
    )
    unknown = others.keys() - SETTINGS
    require(not unknown, f"There is no setting {some_of(unknown)}.")
    marks = others.pop("missing_labels", ())
    marks = [marks] if isinstance(marks, str | int) else marks
    return Options(columns=columns, missing_labels=tuple(map(str, marks)), **others)
