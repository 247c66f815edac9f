"""The towers' vectors for a table's rows and for its class names."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

Kind = Literal["picture", "text"]
Indices = Int[np.ndarray, " rows"]

_CHUNK = 4096


@dataclasses.dataclass(frozen=True)
class Block:
    """What one tower made of one column. Picture blocks come before text blocks.

    Attributes:
        vectors: pooled and not normalised. A row of zeros stands for a missing picture or sentence.
        names: for each class, the mean unit vector of its `prompts` in the same space. It is None
            for a picture tower that has no text side.
    """

    kind: Kind
    vectors: Float[np.ndarray, "rows width"]
    names: Float[np.ndarray, "classes width"] | None = None


def prompts(kind: Kind, class_name: str) -> list[str]:
    """The sentences that stand for a class, to be compared with pictures or with text."""
    name = re.sub(r"(?<=\w)[-_]+(?=\w)", " ", class_name)
    return [f"a photo of {name}." if kind == "picture" else name]


def unit(vectors: Float[np.ndarray, "*rows width"]) -> Float[np.ndarray, "*rows width"]:
    squares = np.einsum("...w,...w->...", vectors, vectors)
    return vectors / np.sqrt(squares + 1e-12)[..., None]


def chunks(rows: Indices) -> Iterator[Indices]:
    """Few enough rows at a time that no copy of a large table is ever made."""
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))


def content_order(blocks: Sequence[Block], seed: int) -> Indices:
    """A random order that depends on what the rows hold, and not on where they stand."""
    random = np.random.default_rng(seed)
    keys = sum(
        np.einsum("rw,w->r", block.vectors, random.standard_normal(block.vectors.shape[1], "f"))
        for block in blocks
    )
    return np.argsort(keys, kind="stable")


class Space:
    """The blocks side by side as `two_towers.normalized` gives them, centred on `rows`."""

    def __init__(self, blocks: Sequence[Block], rows: Indices) -> None:
        self.blocks = blocks
        self.centers = [_mean_direction(block, rows) for block in blocks]
        self.widths = [len(center) for center in self.centers]

    def __getitem__(self, rows: Indices) -> Float[np.ndarray, "rows width"]:
        parts = []
        for block, center in zip(self.blocks, self.centers, strict=True):
            vectors = block.vectors[rows].astype(np.float32, copy=False)
            parts.append(unit(unit(vectors) - center) * vectors.any(-1, keepdims=True))
        return np.hstack(parts)

    def shares(self) -> Float[np.ndarray, " width"]:
        """Each column's weight in a squared distance, so that pictures and text count the same."""
        kinds = [block.kind for block in self.blocks]
        shares = [1 / (kinds.count(kind) * len(set(kinds))) for kind in kinds]
        return np.repeat(np.float32(shares), self.widths)


def _mean_direction(block: Block, rows: Indices) -> Float[np.ndarray, " width"]:
    total, present = np.zeros(block.vectors.shape[1]), 0
    for chunk in chunks(rows):
        vectors = block.vectors[chunk].astype(np.float32, copy=False)
        total += unit(vectors).sum(0)
        present += vectors.any(-1).sum()
    return (total / max(1, present)).astype(np.float32)
