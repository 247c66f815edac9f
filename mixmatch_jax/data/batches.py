"""Batches as a pure function of the seed and the step, so that resuming needs no state."""

import dataclasses
import functools
from collections.abc import Sequence, Sized
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from mixmatch_jax.batch import NO_GROUP, Batch, Inputs
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.tokenization import tokenize
from mixmatch_jax.errors import require, some_of

Rows = Int[np.ndarray, " batch"]
Sampled = TypeVar("Sampled", bound=Sized)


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


class Sampler(Generic[Sampled]):
    """Goes through a pool in a new order each epoch. Batches run on across epochs.

    Given each example's group, it keeps groups together.
    """

    def __init__(
        self,
        pool: Sampled,
        batch_size: int,
        seed: tuple[int, ...],
        groups: Sequence[str] | None = None,
    ) -> None:
        self.pool, self.batch_size, self._seed = pool, batch_size, seed
        self.grouped = groups is not None
        names = np.arange(len(pool)) if groups is None else np.array(groups)
        _, self._groups, self._sizes = np.unique(names, return_inverse=True, return_counts=True)
        self._order = functools.lru_cache(maxsize=4)(self._shuffled)

    def rows(self, step: int) -> Rows:
        positions = step * self.batch_size + np.arange(self.batch_size)
        epochs, places = np.divmod(positions, len(self.pool))
        return np.concatenate(
            [self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        )

    def whole_groups(self, rows: Rows) -> Rows:
        """Each row's group, or `NO_GROUP` where it is alone or the rest is in another batch."""
        groups = self._groups[rows]
        present = np.bincount(self._groups[np.unique(rows)])[groups]
        whole = (present == self._sizes[groups]) & (present > 1)
        return np.where(whole, groups, NO_GROUP).astype(np.int32)

    def _shuffled(self, epoch: int) -> Int[np.ndarray, " examples"]:
        ranks = np.random.default_rng([*self._seed, epoch]).permutation(len(self._sizes))
        return np.argsort(ranks[self._groups], kind="stable")


@dataclasses.dataclass(frozen=True)
class TrainingBatches:
    labeled: Sampler[Pool]
    labels: Int[np.ndarray, " labeled"]
    unlabeled: Sampler[Pool] | None = None

    def __call__(self, step: int, host: int = 0, num_hosts: int = 1) -> Batch:
        """One host's rows of the step's global batch. Only their images are read."""

        def own(values: Rows) -> Rows:
            return np.split(values, num_hosts)[host]

        samplers = [self.labeled] + ([self.unlabeled] if self.unlabeled else [])
        selections = [(sampler.pool, sampler.rows(step)) for sampler in samplers]
        length = bucket_length(*selections)
        labeled, *unlabeled = (pool.inputs(own(rows), length) for pool, rows in selections)
        batch = Batch(labeled, self.labels[own(selections[0][1])], next(iter(unlabeled), None))
        if self.unlabeled and self.unlabeled.grouped:
            return batch._replace(groups=own(self.unlabeled.whole_groups(selections[1][1])))
        return batch
