"""What one cell of a table's label column says: one class, several, or people's answers."""

import collections
import math
import re
from collections.abc import Collection, Iterable, Mapping

from mixmatch_jax.data.readers.cells import Row, unescaped
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.labels import class_name
from mixmatch_jax.tasks.task import MULTIPLE, NO_CLASS, SINGLE, SOFT, NamedLabel, vqa_score

_FEWEST_FOR_VQA_SCORES = 4  # with fewer answers, none of them could score 1


class LabelCells:
    """`classes` are known to be class names, whatever they look like."""

    def __init__(self, options: Options, classes: Collection[str] = ()) -> None:
        self.separator = _separator(options.label_separator or "")
        self.kind = SOFT if options.soft_labels else MULTIPLE if self.separator else SINGLE
        self._missing = {"", *map(class_name, options.missing_labels)}
        self._literal = options.literal_labels
        self._none_is_a_class = self._literal or NO_CLASS in map(str.casefold, classes)

    def read(self, row: Row, column: str | None) -> NamedLabel | None:
        """None for a row without a label. Raises ValueError with the cause."""
        if self.kind == SINGLE:
            if row.holds_collection(column):
                raise ValueError(f"the cell {column!r} holds a list; give --label_separator=';'")
            return next(iter(self._names([row.text(column)])), None)
        content = row.content(column)
        if isinstance(content, dict):
            return self._scored(content)
        if content == [] and self.kind == MULTIPLE:
            return ()
        names = self._names(content if isinstance(content, list) else self._parts(content))
        if not names:
            return None
        return _votes(names) if self.kind == SOFT else self._several(names)

    def _names(self, texts: Iterable[str]) -> list[str]:
        names = (class_name(unescaped(text.strip())) for text in texts)
        return [name for name in names if name not in self._missing]

    def _parts(self, text: str) -> list[str]:
        if not self._names([text]):
            return []
        if text[0] + text[-1] in ("[]", "{}") and not self._literal:
            raise ValueError("the label is a list that cannot be read; remove its brackets")
        parts = text.split(self.separator) if self.separator else [text]
        if not any(map(str.strip, parts)):  # as a formula that joins empty columns gives
            raise ValueError(
                f"the label {text[:80]!r} may mean no label; give --missing_labels={text[:80]!r} "
                f"if it does, or write {NO_CLASS} for none of the classes"
            )
        return parts

    def _several(self, names: list[str]) -> NamedLabel:
        # Python writes a missing value as None, so that spelling is left to be refused as doubtful.
        if self._none_is_a_class or {NO_CLASS, NO_CLASS.upper()}.isdisjoint(names):
            return tuple((name, 1.0) for name in sorted(set(names)))
        if len(set(names)) > 1:
            raise ValueError(
                f"{NO_CLASS} means none of the classes, and stands beside one; remove it, or give "
                "--literal_labels if it is a class"
            )
        return ()

    def _scored(self, scores: Mapping[str, str]) -> NamedLabel | None:
        if self.kind != SOFT:
            raise ValueError("the label gives scores to its classes; give --soft_labels")
        found: dict[str, float] = {}
        for answer, score in scores.items():
            if score and not 0 <= _number(score) <= 1:
                raise ValueError(f"the score of {answer[:80]!r} is not a number from 0 to 1")
            for name in self._names([answer] if score and float(score) else []):
                found[name] = max(float(score), found.get(name, 0))
        return tuple(sorted(found.items()))


def _separator(typed: str) -> str | None:
    """Spaces around a mark are optional. Around a word, they keep other words whole."""
    separator = typed.replace(r"\n", "\n").replace(r"\t", "\t")
    return (separator if re.search(r"\w", separator) else separator.strip(" ") or separator) or None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _votes(answers: list[str]) -> NamedLabel:
    count = len(answers)
    return tuple(
        (answer, vqa_score(votes, count) if count >= _FEWEST_FOR_VQA_SCORES else votes / count)
        for answer, votes in sorted(collections.Counter(answers).items())
    )
