"""A session's blocks, which are encoded only for the rows that it uses."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from mixmatch_jax.backbones.towers import named_blocks
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.digests import digest
from mixmatch_jax.errors import some_of
from mixmatch_jax.heads.blocks import Block, Indices
from mixmatch_jax.models.config import BlockSpec, ModelConfig
from mixmatch_jax.models.two_towers import block_specs, picture_specs
from mixmatch_jax.runtime import throughput

_SECONDS_TO_COMPILE = 2

logger = logging.getLogger(__name__)


class Encoding:
    """Computes each vector of a table once, and says beforehand how long that will take.

    Attributes:
        config: a linear head on the towers alone.
    """

    def __init__(self, rows: Rows, towers: Towers, config: ModelConfig) -> None:
        self.rows, self.towers, self.config = rows, towers, config
        self._named: tuple[Sequence[str], list[Block]] | None = None
        self._asked: dict[BlockSpec, tuple[np.ndarray, np.ndarray]] = {}
        self._vectors = [self._blank(spec) for spec in block_specs(config)]
        self._encoded = np.zeros(len(rows), bool)

    def model(self, cross_modal: Sequence[BlockSpec]) -> ModelConfig:
        """The head that also reads these blocks. A text tower stays last, as fusion needs."""
        return dataclasses.replace(self.config, sources=(*cross_modal, *self.config.sources))

    def blocks(
        self,
        classes: Sequence[str] = (),
        cross_modal: Sequence[BlockSpec] = (),
        rows: Indices | None = None,
    ) -> list[Block]:
        """The blocks of that `model`, with the vectors of these classes.

        They are sure to hold only these `rows`, if any are given.
        """
        rows = np.arange(len(self.rows)) if rows is None else rows
        if len(new := np.unique(rows[~self._encoded[rows]])):
            self._announce(unread := self.rows[new], self.config)
            found = self.towers.vectors(unread, self.config)
            for whole, part in zip(self._vectors, found, strict=True):
                whole[new] = part
            self._encoded[new] = True
        if not self._named or (classes and self._named[0] != classes):
            sources = self.towers.sources_of(self.config)
            self._named = classes, named_blocks(sources, self._vectors, classes, self.towers.cache)
        blocks, first = self._named[1], len(picture_specs(self.config))
        vectors = self._answered(cross_modal, rows)
        asked = named_blocks(self.towers.named(cross_modal), vectors, classes, self.towers.cache)
        return [*blocks[:first], *asked, *blocks[first:]]

    def sample(self, eligible: Bool[np.ndarray, " rows"], pictures: int, most: int) -> Indices:
        """Up to `most` random rows of so many pictures, since a picture's rows share its cost.

        The draw goes by the rows' content, so a larger one mostly holds a smaller one. A row
        without a picture counts as one of its own.
        """
        rows, (of_pictures, of_rows) = np.flatnonzero(eligible), self._hashes
        rows = rows[np.isin(of_pictures[rows], np.unique(of_pictures[rows])[:pictures])]
        return np.sort(rows[np.argsort(of_rows[rows], kind="stable")[:most]])

    def seconds_per_row(self, cross_modal: Sequence[BlockSpec]) -> float:
        """What it costs that `model` to encode a new row like the table's."""
        rows = self.rows[self.sample(np.ones(len(self.rows), bool), 64, 2048)]
        uncached = dataclasses.replace(self.towers, cache=None)
        return uncached.seconds(rows, self.model(cross_modal)) / len(rows)

    @functools.cached_property
    def _hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each row's pictures, and of the row. Copies of a row are drawn independently."""
        copies, of_pictures, of_rows = collections.Counter[tuple](), [], []
        fields = self.rows.fields or [()] * len(self.rows)
        for row in zip(self.rows.images, self.rows.sentences, fields, strict=True):
            of_rows.append(digest([*row, copies[row]]))
            of_pictures.append(digest(row[0]) if any(row[0]) else of_rows[-1])
            copies[row] += 1
        return np.array(of_pictures), np.array(of_rows)

    def _blank(self, spec: BlockSpec) -> Float[np.ndarray, "rows width"]:
        return np.zeros((len(self.rows), spec.width), np.float32)  # takes no memory until written

    def _answered(
        self, specs: Sequence[BlockSpec], rows: Indices
    ) -> list[Float[np.ndarray, "rows width"]]:
        asked = {spec.record: spec.question for spec in specs}  # a new class outdates a question
        kept = (s for s in self._asked if asked.get(s.record, s.question) == s.question)
        self._asked = {spec: self._asked[spec] for spec in kept}
        size, new = len(self.rows), np.zeros(len(self.rows), bool)
        for spec in specs:
            if spec not in self._asked:
                self._asked[spec] = self._blank(spec), np.zeros(size, bool)
            new[rows] |= ~self._asked[spec][1][rows]
        if new.any():
            unread = self.rows[np.flatnonzero(new)]
            alone = dataclasses.replace(self.config, sources=tuple(specs), extractor=None)
            self._announce(unread, alone)
            for source in self.towers.named(specs):
                vectors, known = self._asked[source.spec]
                vectors[new], known[new] = source.vectors(unread, self.towers.cache), True
        return [self._asked[spec][0] for spec in specs]

    def _announce(self, rows: Rows, model: ModelConfig) -> None:
        if seconds := self.towers.seconds(rows, model):
            names = filter(None, dict.fromkeys(s.record.short_name for s in block_specs(model)))
            logger.info(
                f"Encoding {len(rows):,} rows with {some_of(list(names))} will take about "
                f"{throughput.in_words(seconds + _SECONDS_TO_COMPILE)}."
            )
