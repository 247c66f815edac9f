"""Running a frozen tower over many inputs, in batches of a few fixed shapes."""

import abc
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float

from mixmatch_jax.data.features.cache import Uncached, VectorCache, Vectors, cached
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.towers.base import Encoded, Tower
from mixmatch_jax.models.towers.picture import regions_of
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.runtime.prefetch import one_ahead, prefetch
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.weights.towers import SavedTower

Item = TypeVar("Item")


class TowerRunner(abc.ABC, Generic[Item]):
    """What the picture and text encoders share: batching, sharding and the cache.

    It uses every device of this host, and is safe to call from several threads.

    Attributes:
        extractor: identifies the features, for the cache and for a store's or model's record.
        width: the size of the vectors that `encoded` yields.
    """

    _progress_label: str

    def __init__(
        self,
        saved: SavedTower,
        family: type[Tower],
        grid: int,
        precision: str,
        recorded: Extractor | None,
        whole_picture: bool = False,
    ) -> None:
        config = saved.config
        loaded = Extractor(
            saved.name, grid, *saved.checksums, saved.revision, whole_picture=whole_picture
        )
        self.extractor = with_precision(loaded, precision, config.sizes.width, recorded)
        pooled_width = config.projection_width or config.sizes.width
        self.width = config.sizes.width if grid else pooled_width
        if whole_picture:  # the pooled vector is then one more region beside the grid's
            self.width = max(self.width, pooled_width)
        self._sharding = Sharding(devices=jax.local_devices())
        # A CPU is fastest on batches that stay in its caches.
        self._tokens_per_device = 1024 if self._sharding.on_cpu else 16_384
        weights, dtype = saved.model.weights, self.extractor.precision
        for name in [name for name in weights if name.endswith("/kernel")]:
            weights[name] = weights[name].astype(jax.numpy.dtype(dtype), copy=False)
        self._tower: Any = family.blueprint(config, dtype).bind(self._sharding.move(weights))

    def encoded(
        self, items: Mapping[str, Item], cache: VectorCache | None = None, *, quiet: bool = False
    ) -> Iterator[tuple[str, Vectors]]:
        """Yields each item's key and features, in no fixed order.

        A key must be a hash of the item's content, since the cache stores the features under it.
        `quiet` hides the progress bar.
        """
        grid, whole = self.extractor.grid, self.extractor.whole_picture
        compute = functools.partial(self._compute, select=lambda out: regions_of(out, grid, whole))
        label = None if quiet else self._progress_label
        return cached(self.extractor, items, compute, self.width, cache, progress_label=label)

    def _compute(
        self,
        items: Uncached[Item],
        select: Callable[[Encoded], Float[Array, "batch regions width"]],
    ) -> Iterator[tuple[str, Vectors]]:
        """Runs the tower, and yields the part of each item's output that `select` picks."""
        batches, to_load = itertools.tee(self._batches(items))

        def load(batch: tuple[list[str], int]) -> Any:
            keys, size = batch
            arrays = self._inputs([items[key] for key in keys])
            rows = np.minimum(np.arange(size), len(keys) - 1)  # pads by repeating the last item
            return jax.device_put([array[rows] for array in arrays], self._sharding.by_row)

        with contextlib.closing(prefetch(load, to_load)) as loaded:
            started = (select(self._tower(*inputs)) for inputs in loaded)
            for (keys, _), features in zip(batches, one_ahead(started), strict=True):
                yield from zip(keys, np.asarray(features), strict=False)

    def _batches(self, items: Uncached[Item]) -> Iterator[tuple[list[str], int]]:
        """Yields the keys of items of one length, with the batch size to pad them to.

        Each shape is compiled anew, so a length has only two sizes: a full batch and, for a small
        remainder, one item per device.
        """
        lengths, smallest = self._lengths(items), self._sharding.mesh.size
        for length, group in itertools.groupby(sorted(items, key=lengths.__getitem__), lengths.get):
            full = smallest * max(1, self._tokens_per_device // (length or 1))
            for keys in items.batches(group, full):
                size = full if 4 * len(keys) > full else smallest
                for start in range(0, len(keys), size):
                    yield keys[start : start + size], size

    @abc.abstractmethod
    def _lengths(self, items: Mapping[str, Item]) -> dict[str, int]:
        """Each item's number of tokens, padding included."""

    @abc.abstractmethod
    def _inputs(self, items: Sequence[Item]) -> Sequence[Any]:
        """The arrays that the tower is called with, each with one row per item."""


def with_precision(
    loaded: Extractor, precision: str, width: int, recorded: Extractor | None
) -> Extractor:
    """Adds the number type to compute in. "auto" is never less exact than the recorded features.

    Refuses a tower whose weights or preprocessing differ from those that were recorded.
    """
    require(
        not recorded or recorded.matches(loaded),
        f"The model was trained on features from {recorded}, and that tower is now {loaded}; "
        "restore it, or train again.",
    )
    if precision == "auto" and recorded and recorded.precision == "float32":
        precision = "float32"
    return dataclasses.replace(loaded, precision=compute_dtype(precision, width))
