"""Batches as a pure function of the seed and the step, so that resuming needs no state."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.tokenization import tokenize
from mixmatch_jax.errors import require, some_of

Rows = Int[np.ndarray, " batch"]


class Pool:
    """Examples that are ready to be gathered into `Inputs`. It holds no labels."""

    def __init__(
        self,
        examples: Sequence[Example],
        dataset: Dataset,
        tokenizer: Tokenizer,
        *,
        max_tokens: int | None,
        max_positions: int,
    ) -> None:
        self.tokens = tokenize(tokenizer, [example.sentence for example in examples], max_tokens)
        too_long = [
            each.id
            for each, length in zip(examples, self.tokens.lengths, strict=True)
            if length > max_positions
        ]
        require(
            not too_long,
            f"The model reads at most {max_positions} tokens, which the sentences of "
            f"{some_of(too_long)} exceed; shorten them, or train with data.max_tokens set.",
        )
        self._images = dataset.images
        self._image_rows = np.array(
            [[dataset.image_rows[image] for image in example.images] for example in examples]
        )

    def __len__(self) -> int:
        return len(self._image_rows)

    def inputs(self, rows: Rows, length: int) -> Inputs:
        return Inputs(*self.tokens.padded(rows, length), *self._images.read(self._image_rows[rows]))


def bucket_length(*selections: tuple[Pool, Rows], step: int = 8) -> int:
    """The length to pad these rows to. Each distinct length costs one compilation."""
    needed = max(pool.tokens.lengths[rows].max() for pool, rows in selections)
    longest = max(pool.tokens.ids.shape[1] for pool, _ in selections)
    return int(min(longest, -(-needed // step) * step))


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Goes through a pool in a new order each epoch. Batches run on across epochs."""

    pool: Pool
    batch_size: int
    seed: tuple[int, ...]

    def rows(self, step: int) -> Rows:
        positions = step * self.batch_size + np.arange(self.batch_size)
        epochs, places = np.divmod(positions, len(self.pool))
        orders = [
            _order(len(self.pool), (*self.seed, int(epoch)))[places[epochs == epoch]]
            for epoch in np.unique(epochs)
        ]
        return np.concatenate(orders)


@functools.lru_cache(maxsize=8)
def _order(size: int, seed: tuple[int, ...]) -> Int[np.ndarray, " size"]:
    return np.random.default_rng(seed).permutation(size)


@dataclasses.dataclass(frozen=True)
class TrainingBatches:
    labeled: Sampler
    labels: Int[np.ndarray, " labeled"]
    unlabeled: Sampler | None = None

    def __call__(self, step: int, host: int = 0, num_hosts: int = 1) -> Batch:
        """One host's rows of the step's global batch. Only their images are read."""
        samplers = [self.labeled] + ([self.unlabeled] if self.unlabeled else [])
        selections = [(sampler.pool, sampler.rows(step)) for sampler in samplers]
        length = bucket_length(*selections)
        own = [(pool, np.split(rows, num_hosts)[host]) for pool, rows in selections]
        labeled, *unlabeled = (pool.inputs(rows, length) for pool, rows in own)
        return Batch(labeled, self.labels[own[0][1]], *unlabeled)
