"""Batches as a pure function of the seed and the step, so that resuming needs no state."""

import dataclasses
import functools
from collections.abc import Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np
from jaxtyping import Float, Int
from tokenizers import Tokenizer

from mixmatch_jax.batch import NO_GROUP, Batch, Inputs
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.tokenization import tokenize
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.two_towers import picture_blocks

Rows = Int[np.ndarray, " batch"]
Sampled = TypeVar("Sampled", bound=Sized)

_ROWS_PER_READ = 64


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
        self.lengths, self.longest = self.tokens.lengths, int(self.tokens.lengths.max())
        self._images, self._image_rows = dataset.images, _image_rows(examples, dataset)

    def __len__(self) -> int:
        return len(self._image_rows)

    def inputs(self, rows: Rows, length: int) -> Inputs:
        regions = self._images.read(self._image_rows[rows])
        return Inputs(*self.tokens.padded(rows, length), *regions[:3])


class VectorPool:
    """The same for two towers, whose vectors are all computed here, once."""

    def __init__(
        self,
        examples: Sequence[Example],
        dataset: Dataset,
        sentence_vectors: Sequence[Float[np.ndarray, "examples width"]],
    ) -> None:
        blocks = list(sentence_vectors)
        if dataset.task.num_images:
            rows = _image_rows(examples, dataset)
            parts = np.split(rows, range(_ROWS_PER_READ, len(rows), _ROWS_PER_READ))
            pictures = [
                picture_blocks(regions.features, regions.mask, dataset.task.ordered)
                for regions in map(dataset.images.read, parts)
            ]
            blocks.insert(0, np.concatenate(pictures))
        self.vectors = np.concatenate(blocks, axis=1)
        self.lengths, self.longest = np.ones(len(examples), int), 1  # one shape for all batches

    def __len__(self) -> int:
        return len(self.vectors)

    def inputs(self, rows: Rows, length: int) -> Any:
        return self.vectors[rows]


AnyPool = Pool | VectorPool


def _image_rows(
    examples: Sequence[Example], dataset: Dataset
) -> Int[np.ndarray, "examples images"]:
    return np.array([[dataset.image_rows[name] for name in each.images] for each in examples], int)


def bucket_length(*selections: tuple[AnyPool, Rows], step: int = 8) -> int:
    """The length to pad these rows to. Each distinct length costs one compilation."""
    needed = max(pool.lengths[rows].max() for pool, rows in selections)
    longest = max(pool.longest for pool, _ in selections)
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
        # As objects, since an array of strings gives each the width of the longest.
        names = np.arange(len(pool)) if groups is None else np.array(groups, object)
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
    labeled: Sampler[AnyPool]
    labels: Int[np.ndarray, " labeled"]
    unlabeled: Sampler[AnyPool] | None = None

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
