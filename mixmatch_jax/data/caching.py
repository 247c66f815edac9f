"""Encoding only the items that a cache lacks, while other processes may be filling it too."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from tqdm.auto import tqdm

from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor

_MIN_FOR_A_BAR = 32

Item = TypeVar("Item")
Features = Float[np.ndarray, "regions width"]


class Uncached(dict[str, Item]):
    """The items that still have to be encoded, by key.

    Several processes can share this work through one cache. Once a process finds that another has
    cached one of its items, it goes on in a random order and skips whatever is done. Nothing is
    locked or waited for, so any process may join or die at any time. An item is encoded twice only
    if two processes work on it at the same moment.
    """

    def __init__(self, items: Mapping[str, Item], is_cached: Callable[[str], bool]) -> None:
        super().__init__(items)
        self._is_cached, self._others_at_work = is_cached, False

    def is_done(self, key: str) -> bool:
        """Whether another process has cached this item in the meantime."""
        done = self._is_cached(key)
        self._others_at_work |= done
        return done

    def batches(self, keys: Iterable[str], size: int) -> Iterator[list[str]]:
        """Yields the keys that are not done yet, `size` at a time. Only the last batch is smaller.

        Consume it lazily, so that each key is checked against the cache as late as possible.
        """
        remaining, shuffled = list(keys)[::-1], False
        while remaining:
            if self._others_at_work and not shuffled:
                random.SystemRandom().shuffle(
                    remaining
                )  # hosts may well have seeded `random` alike
                shuffled = True
            batch: list[str] = []
            while remaining and len(batch) < size:
                if not self.is_done(key := remaining.pop()):
                    batch.append(key)
            if batch:
                yield batch


def cached(
    extractor: Extractor,
    items: Mapping[str, Item],
    compute: Callable[[Uncached[Item]], Iterable[tuple[str, Features]]],
    width: int,
    cache: VectorCache | None,
    *,
    progress_label: str | None,
) -> Iterator[tuple[str, Features]]:
    """Yields each item's key and features, from the cache or newly computed, in no fixed order.

    Args:
        extractor: what makes the features. The cache keeps each extractor's apart.
        items: the inputs, each under a hash of its content.
        compute: encodes the uncached items. It must take their keys from `Uncached.batches`.
        width: the size of each region's vector, since the cache stores flat arrays.
        cache: unset, everything is computed and nothing is kept.
        progress_label: what the progress bar calls the items. Unset, there is no bar.
    """

    def read(key: str) -> Features | None:
        values = cache.read(extractor, key) if cache else None
        return None if values is None else values.reshape(-1, width)

    remaining = dict(items)
    while remaining:  # a second round reads what other processes have encoded meanwhile
        for key in list(remaining):
            if (features := read(key)) is not None:
                del remaining[key]
                yield key, features
        missing = Uncached(remaining, lambda key: read(key) is not None)
        computed = compute(missing)
        if len(missing) > _MIN_FOR_A_BAR and progress_label:
            title = f"{progress_label}, {extractor.short_name}"
            computed = tqdm(computed, title, len(missing), unit="", delay=2, mininterval=1)
        for key, features in computed:
            require(
                np.isfinite(features).all(),
                f"{extractor.name} gave values that are not finite; check its weights.",
            )
            if cache and not missing.is_done(key):
                cache.write(extractor, key, features)
            del remaining[key]
            yield key, features
    if cache:
        cache.trim()


def mean_vectors(
    keys: Sequence[str], encoded: Iterable[tuple[str, Features]], width: int
) -> Float[np.ndarray, "keys width"]:
    """Puts the results of `cached` in the order of `keys`, each averaged over its regions.

    A key may occur several times. An empty key, which marks a missing input, gets zeros.
    """
    rows: dict[str, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    vectors = np.zeros((len(keys), width), np.float32)
    for key, features in encoded:
        vectors[rows[key]] = features.mean(0)
    return vectors
