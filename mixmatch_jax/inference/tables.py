"""A user's table, checked against the classifier that is to read it."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from mixmatch_jax.data.feature_spool import feature_rows
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.labels import class_name
from mixmatch_jax.data.readers.spreadsheet import Source
from mixmatch_jax.data.readers.table import Entries, Entry, read_entries
from mixmatch_jax.data.rows import Rows, table_rows
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.inference.classifier import Classifier, Outputs

logger = logging.getLogger(__name__)


class CheckedTable(NamedTuple):
    """`rows` has one row for each of the entries that have no problem."""

    entries: list[Entry]
    rows: Rows
    cache: VectorCache

    @property
    def usable(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.problem]

    def outputs(self, model: Classifier) -> Iterator[Outputs]:
        with tqdm(total=len(self.rows), desc="rows", unit="", delay=5, leave=False) as bar:
            for chunk in model.outputs(self.rows, self.cache):
                bar.update(len(chunk.features))
                yield chunk


def read_for(model: Classifier, source: Source, options: Options, *, labels: bool) -> Entries:
    """With the column names that the model remembers, where `options` gives no others."""
    classes = [class_name(name) for name in model.classes]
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
        table, rows = table_rows(table, cache)

    def problem(entry: Entry) -> str | None:
        if options.drop_missing and entry.place in gaps:
            return "its sentence or a picture is missing"
        return model.inputs.problem(entry.sentence, entry.images) if model else None

    entries = [entry._replace(problem=entry.problem or problem(entry)) for entry in table.entries]
    usable = [row for row, entry in enumerate(entries) if not entry.problem]
    problems = table._replace(entries=entries).problems()
    if not (options.drop_missing and usable):
        problems.require_none(table.name)
    if bad := [f"{entry.place} ({entry.problem})" for entry in entries if entry.problem]:
        logger.warning(f"{len(bad):,} of {len(entries):,} rows cannot be used: {some_of(bad)}.")
    elif gaps:
        logger.warning(
            f"{len(gaps):,} rows lack a sentence or a picture; the rest of each is used."
        )
    return CheckedTable(entries, rows.subset(usable), cache)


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
    known = {"images", "cache", "drop_missing", "missing_labels", "literal_labels"}
    require(others.keys() <= known, f"There is no setting {some_of(others.keys() - known)}.")
    marks = others.pop("missing_labels", ())
    marks = [marks] if isinstance(marks, str | int) else marks
    return Options(columns=columns, missing_labels=tuple(map(str, marks)), **others)
