"""Which row each tab of the labelling page gets, and what becomes of its labels."""

import collections
import copy
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath
from starlette.exceptions import HTTPException

from mixmatch_jax.data.features.prose import without_markup
from mixmatch_jax.data.tables.labels import class_name
from mixmatch_jax.digests import digest
from mixmatch_jax.errors import BadRows, UserError, require
from mixmatch_jax.few_labels.curve import MORE_LABELS, forecast
from mixmatch_jax.few_labels.label_tables import LabelFile, cell_of
from mixmatch_jax.few_labels.refitting import Refitting, Work
from mixmatch_jax.few_labels.session import Session
from mixmatch_jax.task import MULTIPLE, SINGLE, NamedLabel, scores_of
from mixmatch_jax.web.background import Background

_ONE_RANDOM_IN, _RANDOM_ROWS_AHEAD = 10, 6
_SECONDS_TO_HOLD = 150  # a browser lets a hidden tab report only once a minute

Json = dict[str, Any]


class _Hand(NamedTuple):
    """The row that a tab shows and the one that it will show next, which no other tab gets."""

    ids: Sequence[str]
    seen: float


class Desk:
    """Rows are known by their ids, and a label by its cell's text. Use it under its `lock`.

    Random rows come in a fixed order, by a hash of their ids. So the labelled rows at the start of
    that order are a random sample, whenever and for whatever reason they were labelled.
    """

    def __init__(self, session: Session, labels: epath.Path, output: epath.Path, seed: int) -> None:
        self._session, self.table = session, session.table
        self._entries = {entry.id: entry for entry in self.table.usable}
        self._file = LabelFile(labels, self.table, session.options)
        self._hands, self._skipped, self._confirmed = dict[str, _Hand](), set[str](), set[tuple]()
        train = (entry.id for entry in self.table.usable if entry.split == "train")
        self._order = sorted(train, key=lambda id: digest([seed, id]))
        self._labels: dict[str, NamedLabel] = {}
        self._take_labels()
        self._asked = itertools.count(len(self._labels) + 1)
        self.lock = threading.Lock()
        self.background = Background(Refitting(session, output, seed), self._work)

    def turn(self, tab: str, show: str | None = None) -> Json:
        """The row to show, which is `show` if that is given, and the pictures to load ahead."""
        self._refresh()
        held = self._hands.pop(tab).ids if tab in self._hands else ()
        first = [self._known(show)] if show else []
        ids = [*first, *(id for id in held if id != show and self._is_open(id))]
        taken = {*ids, *self._held()}
        while len(ids) < 2 and (id := self._draw(taken)):
            ids.append(id)
            taken.add(id)
        self._hands[tab] = _Hand(ids[:2], time.monotonic())
        return {
            "row": self._row(ids[0]) if ids else None,
            "ahead": [name for id in ids[1:2] for name in self._row(id)["pictures"]],
            "status": self.status(tab),
        }

    def label(self, id: str, label: Sequence[str] | str | None, was: str | None) -> str | None:
        """Gives a row these classes, or an earlier cell, unless its label is no longer `was`."""
        self._refresh()
        new, old = self._checked(self._known(id), label), self._labels.get(id)
        if new != old:
            if cell_of(old, self.table) != was:
                now = f"labelled it {cell_of(old, self.table)}" if old is not None else "undone it"
                raise HTTPException(409, f"Someone else has just {now}, and that stays.")
            self._file.write(id, None if new == self._entries[id].label else new)
            self._labels.pop(id, None)
            if (kept := self._entries[id].label if new is None else new) is not None:
                self._labels[id] = kept
            self.background.notify()
        if old is not None and (
            new == old or not isinstance(label, str)
        ):  # an undo confirms nothing
            self._confirmed.add((id, new))
        self._skipped.discard(id)
        return cell_of(new, self.table)

    def leave(self, tab: str) -> None:
        self._hands.pop(tab, None)

    def skip(self, id: str) -> None:
        self._skipped.add(self._known(id))
        self.background.notify()

    def unskip(self, id: str | None) -> None:
        """Takes one skipped row back, or all."""
        self._skipped -= {id} if id else self._skipped

    def doubts(self) -> list[Json]:
        """The labels that are probably wrong, less those that someone has looked at again."""
        return [
            self._row(id) | {"better": better, "confidence": confidence}
            for id, better, confidence in self._doubts()
        ]

    def status(self, tab: str) -> Json:
        if hand := self._hands.get(tab):
            self._hands[tab] = hand._replace(seen=time.monotonic())
        found = self.background.findings
        counts = collections.Counter(dict.fromkeys(self.table.classes, 0))
        counts.update(name for label in self._labels.values() for name in scores_of(label))
        gain = forecast(found.curve)
        labeled = sum(self._entries[id].split == "train" for id in self._labels)
        return {
            "labeled": labeled,
            "rows": len(self._order),
            "skipped": len(self._skipped),
            "classes": [name for name, _ in counts.most_common()],
            "several": self.table.kind == MULTIPLE,
            "doubts": len(self._doubts()),
            "encoded": found.encoded,
            "saved": found.saved,
            "settled": found.finished and found.saved in (None, labeled),
            "error": found.error,
            "summary": found.summary,
            "curve": [point._asdict() for point in found.curve],
            "random": found.random and found.random._asdict(),
            "forecast": gain and {"labels": MORE_LABELS, **gain._asdict()},
        }

    def _row(self, id: str) -> Json:
        entry, label = self._entries[id], self._labels.get(id)
        return {
            "id": id,
            "sentence": entry.sentence,
            "fields": [
                (self.table.header[name], without_markup(cell))
                for name, cell in zip(self.table.columns.fields, entry.fields, strict=True)
                if cell
            ],
            "pictures": [each and f"/pictures/{each}" for each in entry.image_ids],
            "label": cell_of(label, self.table),
            "classes": list(scores_of(label)),
            "guesses": self.background.findings.guesses.get(id, []),
        }

    def _known(self, id: str) -> str:
        require(id in self._entries, f"The table has no row {id[:80]!r}; reload the page.")
        return id

    def _is_open(self, id: str) -> bool:
        return id not in self._labels and id not in self._skipped

    def _held(self) -> Iterator[str]:
        now = time.monotonic()
        self._hands = {t: h for t, h in self._hands.items() if now - h.seen < _SECONDS_TO_HOLD}
        return (id for hand in self._hands.values() for id in hand.ids)

    def _draw(self, taken: set[str]) -> str | None:
        ranking = self.background.findings.ranking if next(self._asked) % _ONE_RANDOM_IN else ()
        ids = itertools.chain(ranking, self._order)
        return next((id for id in ids if id not in taken and self._is_open(id)), None)

    def _doubts(self) -> list[tuple[str, list[str], float]]:
        return [
            (id, better, confidence)
            for id, better, confidence in self.background.findings.doubts
            if id in self._labels and (id, self._labels[id]) not in self._confirmed
        ]

    def _checked(self, id: str, label: Sequence[str] | str | None) -> NamedLabel | None:
        """Refuses a label that `fit` would refuse, or would read as another."""
        if label is None:
            return None
        if isinstance(label, str):
            return self._as_read({id: label})[id]
        names = sorted(set(map(class_name, label)))
        require(all(names), "A class needs a name; type one.")
        require(len(names) == 1 or self.table.kind == MULTIPLE, "Choose one class.")
        wanted = names[0] if self.table.kind == SINGLE else tuple((name, 1.0) for name in names)
        used = (name for each in self._labels.values() for name in scores_of(each))
        if not set(names) <= {*self.table.classes, *used}:  # the check reads the whole table
            require(
                self._as_read({id: cell_of(wanted, self.table)})[id] == wanted,
                "That name would be read as something else in a table's cell; choose another.",
            )
        return wanted

    def _as_read(self, changes: dict[str, str | None]) -> dict[str, NamedLabel | None]:
        session = copy.copy(self._session)
        try:
            session.label(self._cells() | changes)
        except BadRows as error:
            raise UserError(
                f"That label cannot be used, as {error.problems[0].problem}."
            ) from error
        return {entry.id: entry.label for entry in session.table.usable}

    def _cells(self) -> dict[str, str | None]:
        given = self._file.labels.items()
        return {id: cell_of(label, self.table) for id, label in given if id in self._entries}

    def _take_labels(self) -> None:
        self._labels = {id: label for id, label in self._as_read({}).items() if label is not None}

    def _refresh(self) -> None:
        if self._file.refresh():
            self._take_labels()
            self.background.notify()

    def _work(self) -> Work:
        with self.lock:
            settled = itertools.takewhile(lambda id: not self._is_open(id), self._order)
            ahead = itertools.islice(filter(self._is_open, self._order), _RANDOM_ROWS_AHEAD)
            held = list(self._held())
            random = [id for id in settled if id in self._labels]
            return Work(self._cells(), random, [*held, *ahead], len(held) + len(self._skipped))
