"""Laying sentences end to end for a language model."""

from collections.abc import Sequence

import numpy as np

from mixmatch_jax.batch import PADDING, Packed

Ids = Sequence[int]
"""A text's tokens, with an end-of-text token at each end. It fills one place fewer than that."""


def packed_row(texts: Sequence[Ids], length: int) -> Packed:
    row = Packed(*(np.full(length, blank, np.int32) for blank in (0, 0, 0, PADDING)))
    start = 0
    for index, ids in enumerate(texts):
        places = slice(start, start := start + len(ids) - 1)
        row.ids[places], row.targets[places] = ids[:-1], ids[1:]
        row.positions[places], row.sentences[places] = range(len(ids) - 1), index
    return row


def in_rows(texts: Sequence[Ids], length: int) -> list[list[Ids]]:
    """Fills rows in order. A text that is longer than a row goes on in the next, as a new text."""
    rows: list[list[Ids]] = []
    free = 0
    for ids in texts:
        for start in range(0, len(ids) - 1, length):
            piece = ids[start : start + length + 1]
            if len(piece) - 1 > free:
                rows.append([])
                free = length
            rows[-1].append(piece)
            free -= len(piece) - 1
    return rows


def packed_rows(rows: Sequence[Sequence[Ids]], length: int) -> Packed:
    return Packed(*map(np.stack, zip(*(packed_row(row, length) for row in rows), strict=True)))
