"""Parsing one cell of a table's label column: one class, several, or annotators' answers."""

import collections
import math
import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.cells import Record, unescaped
from mixmatch_jax.data.tables.labels import class_name
from mixmatch_jax.task import (
    MULTIPLE,
    NONE_OF_THE_CLASSES,
    SEPARATOR,
    SINGLE,
    SOFT,
    NamedLabel,
    vqa_score,
)

_MIN_FOR_VQA_SCORES = 4  # with fewer answers, none of them could score 1


class LabelCellReader:
    """Reads label cells in the way that `options` asks for.

    `classes` are a model's classes. If one of them is "none", that word is read as the class.

    Attributes:
        kind: the kind of label that it returns, as in `Task.kind`.
        separator: the text between the labels in a cell, if there may be several.
    """

    def __init__(self, options: Options, classes: Collection[str] = ()) -> None:
        self.separator = _separator(options.label_separator or "")
        self.kind = SOFT if options.soft_labels else (MULTIPLE if self.separator else SINGLE)
        self._missing = {"", *map(class_name, options.missing_labels)}
        self._literal = options.literal_labels
        self._none_is_a_class = self._literal or NONE_OF_THE_CLASSES in map(str.casefold, classes)

    def allow_choices(self, rows: Iterable[Record], column: str | None) -> None:
        """Switches to several labels per row if Label Studio has written several into a cell."""
        if self.kind == SINGLE and any(len(_choices(row, column) or ()) > 1 for row in rows):
            self.kind, self.separator = MULTIPLE, SEPARATOR

    def read(self, row: Record, column: str | None) -> NamedLabel | None:
        """The row's label, or None if it has none. Raises ValueError if the cell is unusable."""
        choices = _choices(row, column)
        if self.kind == SINGLE:
            if row.holds_collection(column) if choices is None else len(choices) > 1:
                raise ValueError(f"the cell {column!r} holds a list; give --label_separator=';'")
            texts = [row.text(column)] if choices is None else choices
            return next(iter(self._class_names(texts)), None)
        content = row.content(column) if choices is None else choices
        if isinstance(content, dict):
            return self._from_scores(content)
        if content == [] and self.kind == MULTIPLE:
            return ()
        names = self._class_names(content if isinstance(content, list) else self._split(content))
        if not names:
            return None
        return _from_votes(names) if self.kind == SOFT else self._multi_label(names)

    def _class_names(self, texts: Iterable[str]) -> list[str]:
        """Normalises the texts to class names, and drops those that mean "no label"."""
        names = (class_name(unescaped(text.strip())) for text in texts)
        return [name for name in names if name not in self._missing]

    def _split(self, text: str) -> list[str]:
        if not self._class_names([text]):
            return []
        if text[0] + text[-1] in ("[]", "{}") and not self._literal:
            raise ValueError("the label is a list that cannot be read; remove its brackets")
        if not (self.separator or self._literal) and (found := _likely_separator(text)):
            raise ValueError(
                f"the label {text[:80]!r} may be several answers; give "
                f"--label_separator={found!r} if it is, or else --literal_labels"
            )
        parts = text.split(self.separator) if self.separator else [text]
        if not any(map(str.strip, parts)):  # as a formula that joins empty columns gives
            raise ValueError(
                f"the label {text[:80]!r} may mean no label; give --missing_labels={text[:80]!r} "
                f"if it does, or write {NONE_OF_THE_CLASSES} for none of the classes"
            )
        return parts

    def _multi_label(self, names: list[str]) -> NamedLabel:
        # "None" is how Python writes a missing value, so it is kept, to be refused as ambiguous.
        says_none = NONE_OF_THE_CLASSES in names or NONE_OF_THE_CLASSES.upper() in names
        if self._none_is_a_class or not says_none:
            return tuple((name, 1.0) for name in sorted(set(names)))
        if len(set(names)) > 1:
            raise ValueError(
                f"{NONE_OF_THE_CLASSES!r} means none of the classes, but stands beside one; remove "
                "it, or give --literal_labels if it is a class"
            )
        return ()

    def _from_scores(self, scores: Mapping[str, str]) -> NamedLabel | None:
        if self.kind != SOFT:
            raise ValueError("the label gives scores to its classes; give --soft_labels")
        best: dict[str, float] = {}
        for answer, text in scores.items():
            score = _number(text) if text else 0.0
            if not 0 <= score <= 1:
                raise ValueError(f"the score of {answer[:80]!r} is not a number from 0 to 1")
            if score:
                for name in self._class_names([answer]):
                    best[name] = max(score, best.get(name, 0))
        return tuple(sorted(best.items()))


def _choices(row: Record, column: str | None) -> list[str] | None:
    """The labels in a cell of the form {"choices": [...]}, as Label Studio exports it."""
    found = row.collection(column)
    if not (isinstance(found, dict) and list(found) == ["choices"]):
        return None
    choices = found["choices"]
    return list(map(str, choices)) if isinstance(choices, list | np.ndarray) else None


def _separator(typed: str) -> str | None:
    """The separator as it is matched, from the flag as it was typed, or None if there is none.

    Spaces around punctuation are dropped. Those around a word stay, so that " and " spares "sand".
    """
    separator = typed.replace(r"\n", "\n").replace(r"\t", "\t")
    if re.search(r"\w", separator):
        return separator
    return separator.strip(" ") or separator or None


def _likely_separator(text: str) -> str | None:
    """A comma counts only between parts that repeat, unlike in "red, white" or "1,000,000"."""
    if match := re.search(r"[;|\n]", text):
        return match[0]
    parts = [each.strip() for each in text.split(",") if not re.fullmatch(r"\d{3}", each)]
    return "," if len(set(parts)) < len(parts) else None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _from_votes(answers: list[str]) -> NamedLabel:
    """Scores each answer by the number of annotators who gave it."""
    count = len(answers)
    return tuple(
        (answer, vqa_score(votes, count) if count >= _MIN_FOR_VQA_SCORES else votes / count)
        for answer, votes in sorted(collections.Counter(answers).items())
    )
