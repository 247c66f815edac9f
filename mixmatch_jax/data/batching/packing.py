"""Sequence packing: several texts end to end in one row, so that GPT-2 reads little padding."""

from collections.abc import Sequence

import numpy as np

from mixmatch_jax.batch import PADDING, Packed

Ids = Sequence[int]
"""A text's token ids, with an end-of-text token at each end.

It takes `len(ids) - 1` positions of a row: the inputs are `ids[:-1]`, and the targets `ids[1:]`.
"""


def packed_row(texts: Sequence[Ids], length: int) -> Packed:
    """Packs texts that fit into `length` positions as one row, with padding at its end."""
    row = Packed(*(np.full(length, blank, np.int32) for blank in (0, 0, 0, PADDING)))
    start = 0
    for index, ids in enumerate(texts):
        span = slice(start, start + len(ids) - 1)
        start = span.stop
        row.ids[span], row.targets[span] = ids[:-1], ids[1:]
        row.positions[span], row.sentences[span] = range(len(ids) - 1), index
    return row


def assign_to_rows(texts: Sequence[Ids], length: int) -> list[list[Ids]]:
    """Assigns the texts, in order, to rows of `length` positions.

    A text that is longer than a row is cut into pieces, and each piece counts as a text of its own.
    """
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
    """Packs each row's texts, and stacks the rows into a batch."""
    return Packed(*map(np.stack, zip(*(packed_row(row, length) for row in rows), strict=True)))
