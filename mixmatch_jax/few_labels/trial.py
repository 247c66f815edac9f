"""Which cross-modal models a session uses: those that are named, or those that earn their cost."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from etils import epath
from jaxtyping import Bool

from mixmatch_jax.data.features.cross_modal import DEFAULT_CROSS_MODAL
from mixmatch_jax.data.features.questions import MAX_ANSWERS, asking
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.few_labels.encoding import Encoding
from mixmatch_jax.heads.learning import held_out_losses
from mixmatch_jax.models.config import BlockSpec
from mixmatch_jax.weights.hub import DownloadError

AUTO, NONE = "auto", "none"
_LEAST_LABELS, _MOST_PICTURES, _MOST_ROWS = 50, 512, 4096
_LABELS_TO_COME_FIRST = 3
# A model earns its cost if it lowers the held-out cross-entropy by this much for each row. The
# first has a nat in hand, so that a few labels cannot refute a slight skill by chance.
_NATS_PER_ROW, _NATS_IN_HAND = 0.01, 1.0

Models: TypeAlias = epath.PathLike | Sequence[epath.PathLike] | None
"""Hub ids or folders, in a list or between commas."""
Specs: TypeAlias = list[BlockSpec]

logger = logging.getLogger(__name__)


def model_names(models: Models, flag: str) -> list[str] | None:
    """The models that a setting names, or None for "auto"."""
    if isinstance(models, str | os.PathLike):
        text = os.fspath(models)
        models = [text] if os.path.exists(text) else text.split(",")
    names = list(dict.fromkeys(filter(None, (os.fspath(each).strip() for each in models or ()))))
    words = {AUTO, NONE}.intersection(names)
    require(len(names) == 1 or not words, f"--{flag} mixes models with auto or none; give either.")
    return None if AUTO in words else [] if words else names


def names_of(specs: Sequence[BlockSpec]) -> str:
    return " and ".join(dict.fromkeys(spec.record.short_name for spec in specs))


def _joined(models: Iterable[Specs]) -> Specs:
    return [spec for model in models for spec in model]


class Choice(NamedTuple):
    """The blocks of the models that are used, and what the summary says of them."""

    specs: Specs
    notes: list[str]


class Trial:
    """Chooses cross-modal models for a table with the labels that it has now.

    Attributes:
        classes: the words for each of the table's classes.
    """

    def __init__(
        self,
        table: Table,
        dev: Bool[np.ndarray, " rows"],
        encoding: Encoding,
        described: Mapping[str, str],
        prompt: str | None,
    ) -> None:
        self._table, self._dev, self._encoding, task = table, dev, encoding, table.task
        self.classes = [described.get(name, name) for name in task.classes]
        counts = task.counts([table.examples[row].label for row in np.flatnonzero(~self._dev)])
        # Were a class scored for its one label, that row would be no fair test when held out.
        counts[counts < _LABELS_TO_COME_FIRST] = 0
        listed = {name: place for place, name in enumerate(described)}
        places = [listed.get(name, len(listed)) for name in task.classes]
        order = sorted(range(len(places)), key=lambda index: (-counts[index], places[index]))
        words, labels = ([each[index] for index in order] for each in (self.classes, task.classes))
        self._asking = asking(encoding.rows.sentences, words, prompt, labels)

    def blocks_of(self, names: Sequence[str]) -> Specs:
        require(
            not names or self._table.task.num_images,
            f"{some_of(names)} would read pictures, and {self._table.name} has none; check "
            "--image_column, or name no cross-modal model.",
        )
        load = self._encoding.towers.cross_modal
        return [spec for name in names for spec in load(name).specs(self._asking)]

    def candidates(self, names: Sequence[str] | None, most: int | None = None) -> Specs:
        """The blocks of the named models, or of the first few that "auto" would try."""
        return _joined(self._automatic(most)[0]) if names is None else self.blocks_of(names)

    def choice(self, names: Sequence[str] | None, seed: int) -> Choice:
        """The named models or, for "auto", those that earn their cost."""
        notes: list[str] = []
        if names is not None:
            specs, start = self.blocks_of(names), "The model asks"
        else:
            models, notes = self._automatic()
            kept = self._worth_their_cost(models, seed)
            if dropped := names_of(_joined(each for each in models if each not in kept)):
                notes.append(f"Going by the labels, {dropped} would not repay the time to run.")
            specs, start = _joined(kept), f"{self._reason}, so the model asks"
        if specs:
            notes.insert(0, f"{start} {names_of(specs)}.")
        if specs and len(self.classes) > MAX_ANSWERS:
            notes.append(
                f"Only {MAX_ANSWERS} classes are scored as answers: those with several labels, and "
                "then the first of --classes."
            )
        return Choice(specs, notes)

    @property
    def _reason(self) -> str:
        if self._asking.prompt:
            return "--prompt asks about the pictures"
        kind = "statements" if self._asking.kind == "statement" else "questions"
        return f"The table holds {kind} about pictures"

    def _automatic(self, most: int | None = None) -> tuple[list[Specs], list[str]]:
        """Each default model's blocks if the table asks anything, and notes on those that fail."""
        models: list[Specs] = []
        notes: list[str] = []
        if not (self._asking.evident and self._table.task.num_images):
            return models, notes
        names = DEFAULT_CROSS_MODAL[:most]
        logger.info(f"{self._reason}. Trying {some_of(names)}; --cross_modal=none turns that off.")
        for name in names:
            try:
                models.append(self.blocks_of([name]))
            except DownloadError as error:  # the towers need no network, once they are cached
                logger.warning(str(error))
                notes.append(f"{name} would have been tried, but it could not be downloaded.")
        return models, notes

    def _worth_their_cost(self, models: list[Specs], seed: int) -> list[Specs]:
        """The models whose loss and cost are least together, or all if labels cannot tell."""
        if not models:
            return models
        examples = self._table.examples
        known = np.array([each.label is not None for each in examples])
        rows = self._encoding.sample(known, _MOST_PICTURES, _MOST_ROWS)
        labels, groups = [examples[r].label for r in rows], [examples[r].group for r in rows]
        if len(labels) < _LEAST_LABELS or len(set(labels)) < 2:
            return models

        def total(chosen: list[Specs]) -> float:
            blocks = [b[rows] for b in self._encoding.blocks(self.classes, _joined(chosen), rows)]
            losses = held_out_losses(
                blocks, labels, groups, self._dev[rows], self._table.task, seed
            )
            cost = _NATS_PER_ROW * len(losses) * len(chosen)
            return losses.sum() + cost - _NATS_IN_HAND * bool(chosen)

        sets: list[list[Specs]] = [[]]
        for model in models:
            sets += [[*others, model] for others in sets]
        # The largest goes first, so that one estimate of the time covers all the encoding.
        return min(reversed(sets), key=total)
