"""The work behind the labelling page: encoding, refitting and saving, in short steps."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from mixmatch_jax.errors import UserError
from mixmatch_jax.few_labels.curve import Point, on_random_rows, point_of
from mixmatch_jax.few_labels.report import doubted
from mixmatch_jax.few_labels.session import Session
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import scores_of
from mixmatch_jax.weights.saved_model import FIT_RECORD, is_standalone

_RANKED, _GUESSES, _DOUBTS = 24, 9, 100
_SURE = 2 / 3  # the rows that are asked for are hard, and the model disagrees slightly with many
# The fit's reach grows in these large steps, since each new size of table costs a compilation.
_FIRST_REACH, _GROWTH = 32, 4
_SECONDS_PER_CHUNK, _SECONDS_AT_END = 2.0, 10.0

Guesses = list[tuple[str, float]]
"""A row's likeliest classes, with their probabilities."""


class Work(NamedTuple):
    """What has been labelled so far. Rows are known by their ids.

    Attributes:
        labels: the cells that were given on the page.
        random: the labelled rows that are a random sample.
        upcoming: rows that will be shown whatever is suggested, and so need guesses.
        passed: how many rows cannot be suggested, as they are skipped or on someone's page.
        last: whether labelling has ended, so that only the model is still wanted.
    """

    labels: Mapping[str, str | None]
    random: Sequence[str] = ()
    upcoming: Sequence[str] = ()
    passed: int = 0
    last: bool = False


class Findings(NamedTuple):
    """What the page shows of the model.

    Attributes:
        encoded: the fraction of the rows that has been encoded.
        finished: whether there is nothing to do until the labels change.
        saved: how many train labels the model has learned from, if one could be fitted.
        ranking: the rows to label next.
        doubts: the rows whose labels are probably wrong, each with the classes that would be right.
        random: the accuracy on the random rows alone.
        error: why the last step failed.
    """

    encoded: float = 0
    finished: bool = False
    saved: int | None = None
    summary: str = ""
    ranking: Sequence[str] = ()
    guesses: Mapping[str, Guesses] = {}
    doubts: Sequence[tuple[str, list[str], float]] = ()
    curve: Sequence[Point] = ()
    random: Point | None = None
    error: str | None = None


class Refitting:
    """Until the table is encoded, it gives as much time to that as to fitting on what is."""

    def __init__(self, session: Session, output: epath.Path, seed: int = 0) -> None:
        self._session, self._output, self._seed = session, output, seed
        self._table, self._most = session.table, session.reach
        self._rows = {entry.id: row for row, entry in enumerate(session.table.usable)}
        self._labels: Mapping[str, str | None] = {}
        self._reach, self._chunk, self._seconds_owed = 0, _FIRST_REACH, _SECONDS_PER_CHUNK
        self._fitted_on: object = None
        self._findings = Findings()
        with contextlib.suppress(FileNotFoundError):
            points = folders.read_json(output / FIT_RECORD).get("curve", ())
            self._findings = Findings(curve=[Point(*each) for each in points])

    def step(self, work: Work) -> Findings:
        session, start = self._session, time.monotonic()
        try:
            if work.labels != self._labels:
                session.table = self._table
                session.label(work.labels)
                self._labels = work.labels
            # A short visit must not replace the model with one that has seen fewer cached rows.
            while (
                work.last
                and self._findings.encoded < 1
                and time.monotonic() < start + _SECONDS_AT_END
            ):
                self._encode()
            whole = self._findings.encoded == 1
            if self._is_stale(work) and (whole or work.last or self._seconds_owed <= 0):
                self._refit(work)
                self._seconds_owed = time.monotonic() - start
            elif not (whole or work.last):
                is_loading = not self._reach
                self._encode()
                self._seconds_owed -= 0 if is_loading else time.monotonic() - start
        except (UserError, OSError) as error:
            return self._findings._replace(finished=True, error=str(error))
        finished = self._findings.encoded == 1 and not self._is_stale(work)
        return self._findings._replace(finished=finished)

    def _is_stale(self, work: Work) -> bool:
        return self._fitted_on != self._state(work)

    def _state(self, work: Work) -> object:
        """What the findings depend on. Skipping many rows would use up those with guesses."""
        return work.labels, self._usable_reach(work), work.passed // (_RANKED // 2)

    def _usable_reach(self, work: Work) -> int:
        if self._findings.encoded == 1:
            return self._most
        if work.last:
            return self._reach
        reach = _FIRST_REACH
        while _GROWTH * reach <= self._reach:
            reach *= _GROWTH
        return reach

    def _encode(self) -> None:
        session, start = self._session, time.monotonic()
        session.reach = self._most
        total = len(session.rows_for(()))
        session.reach = reach = min(self._most, self._reach + self._chunk)
        for specs in ([], session.asked_blocks()):
            session.encoding.blocks((), specs, session.rows_for(specs))
        growth = min(8, _SECONDS_PER_CHUNK / (time.monotonic() - start + 1e-3))
        self._reach, self._chunk = reach, max(5, round(growth * self._chunk))
        self._findings = self._findings._replace(encoded=len(session.rows_for(())) / total)

    def _refit(self, work: Work) -> None:
        session, table = self._session, self._session.table
        session.reach = self._usable_reach(work)
        found = Findings(self._findings.encoded)
        labels = sum(entry.label is not None and entry.split == "train" for entry in table.usable)
        found = found._replace(curve=[p for p in self._findings.curve if p.labels < labels])
        if len(table.classes) > 1 and (labels or self._has_names()):
            found = self._with_model(found, labels, work)
        else:
            session.model = None
        free = (entry.label is None and entry.split == "train" for entry in table.usable)
        if not work.last and any(free):
            found = found._replace(ranking=session.suggest(_RANKED + work.passed, seed=self._seed))
        if not work.last and session.model:
            # While this fit ran, the page drew its rows from the earlier ranking.
            shown = [*found.ranking, *self._findings.ranking, *work.upcoming]
            found = found._replace(guesses=self._guesses(shown + [id for id, *_ in found.doubts]))
        self._findings, self._fitted_on = found, self._state(work)

    def _has_names(self) -> bool:
        session = self._session
        specs, classes = session.asked_blocks(), session.table.classes
        blocks = session.encoding.blocks(classes, specs, np.arange(0))
        return bool(specs) or any(block.names is not None for block in blocks)

    def _with_model(self, found: Findings, labels: int, work: Work) -> Findings:
        model = self._session.fit(seed=self._seed)
        assert self._session.fitted
        learned, table = self._session.fitted
        random = on_random_rows(learned, table, np.array([self._rows[id] for id in work.random]))
        curve = [*found.curve, *filter(None, [point_of(learned, labels, random)])]
        model.saved.records[FIT_RECORD]["curve"] = curve
        self._session.save(self._output, is_standalone(self._output))
        task, (rows, probabilities, _), doubts = table.task, learned.held_out, []
        guesses, confidences = task.decide(probabilities), task.confidence(probabilities).tolist()
        sure = [place for place in doubted(learned, table) if confidences[place] > _SURE]
        for place in sure[:_DOUBTS]:
            names = [task.classes[index] for index in scores_of(guesses[place])]
            doubts.append((table.usable[rows[place]].id, names, confidences[place]))
        return found._replace(
            saved=labels, summary=str(model.summary), doubts=doubts, curve=curve, random=random
        )

    def _guesses(self, ids: Sequence[str]) -> dict[str, Guesses]:
        if not ids:
            return {}
        classes = self._session.table.classes
        probabilities = self._session.probabilities(np.array([self._rows[id] for id in ids]))
        return {
            id: [(classes[index], float(row[index])) for index in np.argsort(-row)[:_GUESSES]]
            for id, row in zip(ids, probabilities, strict=True)
        }
