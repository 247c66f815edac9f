"""The source of a feature column: its number, date or category as a vector."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.tables.values import value_of, word_of
from mixmatch_jax.models.config import CATEGORY, COLUMN, DATE, BlockSpec, Coding
from mixmatch_jax.models.extractor import Extractor

# In days: a year, half of one, and a week.
_CYCLES = np.array([365.2425, 365.2425 / 2, 7])
_CYCLE_WEIGHTS = np.array([0.7, 0.4, 0.4])


def column_spec(name: str, column: int, coding: Coding) -> BlockSpec:
    width = len(_vector("", coding, {}))
    return BlockSpec(name, COLUMN, width, Extractor(""), False, column=column, coding=coding)


@dataclasses.dataclass
class ColumnSource:
    spec: BlockSpec

    def vectors(self, rows: Rows, cache: VectorCache | None) -> Float[np.ndarray, "rows width"]:
        coding, cells = self.spec.coding, rows.column(self.spec.column)
        assert coding
        places = {word: place for place, word in enumerate(coding.words)}
        of_cell = {cell: _vector(cell, coding, places) for cell in set(cells)}
        return np.array([of_cell[cell] for cell in cells], np.float32).reshape(-1, self.spec.width)

    def class_vectors(self, classes: Sequence[str], cache: VectorCache | None) -> None:
        return None


def _vector(cell: str, coding: Coding, places: dict[str, int]) -> Float[np.ndarray, " width"]:
    """An empty cell has a place of its own. A category that is rare or new gets zeros.

    A number is its rank among the knots, so that outliers and skew do no harm, and its nearness to
    each knot, so that a linear head can follow a curve.
    """
    words, word = np.zeros(1 + len(coding.words)), word_of(cell)
    if word in places or not word:
        words[places.get(word, -1)] = 1
    if coding.kind == CATEGORY:
        return words
    knots = np.arange(len(coding.knots))
    amount, cycles = np.zeros(1 + len(knots)), np.zeros((2, len(_CYCLES)))
    if (value := value_of(cell, coding)) is not None and len(knots):
        rank = np.interp(value, coding.knots, knots)
        amount[:] = 2 * rank / max(1, knots[-1]) - 1, *(0.7 * np.maximum(0, 1 - abs(rank - knots)))
        angles = 2 * np.pi * value / _CYCLES
        cycles[:] = _CYCLE_WEIGHTS * [np.sin(angles), np.cos(angles)]
    return np.concatenate([words, amount, cycles.ravel()[: 6 * (coding.kind == DATE)]])
