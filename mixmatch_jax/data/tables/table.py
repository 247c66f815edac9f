"""`Table`, the one form that a user's table has for every command."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from etils import epath

from mixmatch_jax.data.dataset import NO_IMAGE, Example
from mixmatch_jax.data.readers.corpus import Columns
from mixmatch_jax.data.tables.holdout import regrouped
from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.data.tables.picture_cells import names_in
from mixmatch_jax.errors import some_of
from mixmatch_jax.models.config import Coding
from mixmatch_jax.task import SINGLE, NamedLabel, Task, map_classes, scores_of

_CLASSES_SHOWN = 40

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One row of a table.

    Attributes:
        place: where the row is in the file, such as "line 3", for messages.
        id: from the id column or, without one, the row's number.
        sentence: the text, or "" if there is none.
        images: the text of each picture column's cell, which may be "" or name several files.
        split: "train", "dev", a name that begins with "test", or "" if it cannot be read.
        problem: a mistake in the row, for which the table is refused. The other fields then hold
            what could be read.
        gap: why the row lacks usable inputs, for which `drop_missing` leaves it out.
        image_ids: once the files are opened, the id of each picture or frame, in order.
        row: what an error's data calls the row, as in `Problem.row`.
        fields: the cells of `Columns.fields`.
    """

    place: str
    id: str
    sentence: str
    images: tuple[str, ...]
    label: NamedLabel | None = None
    group: str | None = None
    split: str = "train"
    problem: str | None = None
    gap: str | None = None
    image_ids: tuple[str, ...] = ()
    row: int | str | None = None
    fields: tuple[str, ...] = ()

    @property
    def files(self) -> list[str]:
        """The names of the row's pictures and videos, in order, with "" for an empty cell."""
        return [name for cell in self.images for name in names_in(cell)]

    @property
    def is_test(self) -> bool:
        return self.split.startswith("test")

    @property
    def own_group(self) -> str:
        """The row's group, before those that share a picture are merged.

        Its name decides whether it is held out as dev. So it comes from the row's content and not
        its number, which inserting rows would change.
        """
        if self.group:
            return f"group {self.group}"
        first = next(filter(None, self.image_ids), None)
        if first:
            return f"image {first}"
        if self.fields and not self.sentence:  # rows that share a brand are not one thing
            return f"row {self.id} {self.fields}"
        return f"sentence {words_of(self.sentence)}"


def words_of(sentence: str) -> str:
    """The sentence without differences of letter case and spacing."""
    return " ".join(sentence.casefold().split())


def labels_in(entries: Iterable[Entry]) -> list[str]:
    """The class names in the rows' labels, repeats included."""
    return [name for entry in entries for name in scores_of(entry.label)]


@dataclasses.dataclass(frozen=True)
class Table:
    """A user's table.

    Attributes:
        name: what messages call the table.
        folder: the folder that the pictures' paths are relative to.
        columns: the columns that were found.
        entries: the rows, with those that `drop_missing` leaves out.
        kind: the kind of label that was read, as in `Task.kind`.
        separator: the text between several labels in a cell, as in `Task.separator`.
        classes: the labels' names and any that were listed, sorted.
        header: the headings of all its columns, as in `Cells.columns`.
        codings: how each feature column is read, by its place among the `Columns.fields`.
        pictures: the picture file, video frame or precomputed features of each image id.
    """

    name: str
    folder: epath.Path
    columns: Columns
    entries: list[Entry]
    kind: str = SINGLE
    separator: str | None = None
    classes: tuple[str, ...] = ()
    header: Mapping[str, str] = dataclasses.field(default_factory=dict)
    codings: Mapping[int, Coding] = dataclasses.field(default_factory=dict)
    pictures: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def with_entries(self, entries: Iterable[Entry], **changes: Any) -> Self:
        return dataclasses.replace(self, entries=list(entries), **changes)

    @functools.cached_property
    def usable(self) -> list[Entry]:
        return [entry for entry in self.entries if not (entry.gap or entry.problem)]

    @functools.cached_property
    def task(self) -> Task:
        """The images are ordered, one per column, unless a cell has several pictures or frames."""
        images = [entry.image_ids for entry in self.usable]
        count = max(map(len, images)) if any(map(any, images)) else 0
        ordered = count <= len(self.columns.images)
        return Task(self.classes, count, ordered, self.kind, self.separator)

    @functools.cached_property
    def examples(self) -> list[Example]:
        """An example for each `usable` row, with the groups that share a picture merged.

        Test rows merge no others, so the groups are the same for a command that never reads them.
        """
        indices = {name: index for index, name in enumerate(self.classes)}

        def example(entry: Entry) -> Example:
            images = entry.image_ids + (NO_IMAGE,) * (self.task.num_images - len(entry.image_ids))
            label = None if entry.label is None else map_classes(entry.label, indices)
            # Rows are one statement if they share a sentence and a given group.
            statement = f"{entry.own_group}: {entry.sentence}" if entry.group else f"row {entry.id}"
            return Example(entry.id, entry.sentence, images, label, entry.own_group, statement)

        by_side = {
            side: iter(regrouped([example(e) for e in self.usable if e.is_test == side]))
            for side in (False, True)
        }
        return [next(by_side[entry.is_test]) for entry in self.usable]

    @property
    def unused_columns(self) -> list[str]:
        columns = self.columns
        used = {columns.sentence, columns.label, columns.id, columns.group, columns.split}
        used |= {*columns.images, *columns.fields}
        used.add("unnamed: 0")  # the index, as pandas reads it back
        return [heading for name, heading in self.header.items() if name not in used]

    def places_by_file(self) -> dict[str, list[str]]:
        """For each file that the usable rows name, the `place` of each row that names it."""
        places: dict[str, list[str]] = {}
        for entry in self.usable:
            for name in filter(None, entry.files):
                places.setdefault(name, []).append(entry.place)
        return places

    def log_summary(self) -> None:
        """Logs the classes with their counts, and warns of those that the train split lacks."""
        counts = collections.Counter(labels_in(self.usable))
        if not self.columns.label:
            logger.warning(
                f"{self.name} has no label column, so no row has a label; see --label_column."
            )
        if not (self.columns.sentence and self.columns.images) and not self.columns.fields:
            logger.info(f"{self.name} has only {'text' if self.columns.sentence else 'pictures'}.")
        listed = [f"{name[:80]!r} {count:,}" for name, count in counts.most_common()]
        labeled = sum(entry.label is not None for entry in self.usable)
        classes = f": {some_of(listed, _CLASSES_SHOWN)}" if listed else ""
        logger.info(
            f"{self.name}: {len(self.usable):,} rows, {labeled:,} labelled, in "
            f"{len(counts):,} classes{classes}."
        )
        splits: dict[str, list[str]] = collections.defaultdict(list)
        for entry in self.usable:
            splits[entry.split] += scores_of(entry.label)
        warn_of_untrained_classes(splits)


def warn_of_untrained_classes(labels: Mapping[str, Iterable[str]]) -> None:
    """Warns of classes that another split has and train lacks. `labels` lists each split's.

    A table without train rows is only meant for scoring, so it gets no warning.
    """
    if "train" not in labels:
        return
    trained = set(labels["train"])
    for split, names in labels.items():
        if untrained := sorted(set(names) - trained):
            logger.warning(
                f"{split} has classes that train has no label of: {quoted(untrained, 20)}. A model "
                "cannot learn them, so their rows will count as wrong; label some in train."
            )
