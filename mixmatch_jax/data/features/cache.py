"""The cache of towers' outputs on disk, and encoding only the items that it lacks."""

import functools
import os
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax import digests
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.progress import progress_bar

USER_CACHE_BYTES = 5 * 2**30
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
_MIN_FOR_A_BAR = 32
_BLOCK = 4096  # the least that a file takes on a disk

Item = TypeVar("Item")
Vectors = Float[np.ndarray, "regions width"]


class VectorCache:
    """Keeps each input's features in a file named by the input's hash, in a folder per extractor.

    A file holds a checksum of four bytes, and then the values as flat float32.

    Args:
        folder: where the files go. Unset, it is the user's cache folder, which `trim` keeps within
            `USER_CACHE_BYTES`. A folder that is given has no limit.
        read_only: uses the files that are there, and changes nothing.
    """

    def __init__(self, folder: epath.PathLike | None = None, *, read_only: bool = False) -> None:
        self._is_user_cache, self._read_only = folder is None, read_only
        user_cache = folders.user_cache("vectors")
        self.folder = folders.as_path(user_cache if folder is None else folder)
        self._bytes_until_trim = 0

    def read(self, extractor: Extractor, key: str) -> Float[np.ndarray, " values"] | None:
        """The cached values as a flat array, or None if their file is missing or damaged."""
        path = self._path(extractor, key)
        try:
            content = path.read_bytes()
            if self._is_user_cache and not self._read_only:
                os.utime(path)  # so that `trim` sees it as recently used
        except FileNotFoundError:
            return None
        if not content[4:] or content[:4] != _checksum(path, content[4:]):
            return None
        return np.frombuffer(content, "<f4", offset=4)

    def holds(self, extractor: Extractor, key: str) -> bool:
        return self._path(extractor, key).exists()

    def knows(self, key: str) -> bool:
        """Whether any extractor has encoded this input, which shows that it can be decoded."""
        return any((tower / key).exists() for tower in self._extractor_folders)

    @functools.cached_property
    def _extractor_folders(self) -> list[epath.Path]:
        return [path for path in folders.contents(self.folder) if path.is_dir()]

    def write(self, extractor: Extractor, key: str, values: Float[np.ndarray, "*shape"]) -> None:
        if self._read_only:
            return
        path, body = self._path(extractor, key), values.astype("<f4").tobytes()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with folders.replacing(path) as draft:
                draft.write_bytes(_checksum(path, body) + body)
        except OSError as error:
            setting = "XDG_CACHE_HOME or --cache" if self._is_user_cache else "--cache"
            raise UserError(
                f"The cache of vectors in {self.folder} cannot be written "
                f"({error.strerror or error}); make room there, or name another folder with "
                f"{setting}."
            ) from error
        self._bytes_until_trim -= max(_BLOCK, len(body))

    def trim(self) -> None:
        """Deletes the least recently used files of the user's cache, once it is over its limit."""
        if not self._is_user_cache or self._bytes_until_trim >= 0:
            return
        # Looking at every file takes seconds, so it is not done again after each few rows.
        self._bytes_until_trim, entries = USER_CACHE_BYTES // 100, []
        for parent, _, names in os.walk(self.folder):
            for path in (epath.Path(parent, name) for name in filter(_ENTRY_NAME.fullmatch, names)):
                try:
                    status = os.stat(path)
                except FileNotFoundError:  # another process is trimming too
                    continue
                entries.append((status.st_mtime_ns, max(_BLOCK, status.st_size), path))
        total = 0
        for _, size, path in sorted(entries, key=lambda entry: -entry[0]):
            total += size
            if total > USER_CACHE_BYTES:
                path.unlink(missing_ok=True)

    def _path(self, extractor: Extractor, key: str) -> epath.Path:
        tower = f"{extractor.fingerprint:08x}-{extractor.preprocessing or 0:08x}"
        regions = f"{extractor.objects}objects" if extractor.objects else f"{extractor.grid}"
        if extractor.whole_picture:
            regions += "+whole"
        return self.folder / f"{tower}-{regions}-{extractor.precision}/{key}"


def _checksum(path: epath.Path, body: bytes) -> bytes:
    """Covers the file's name and its values, to catch a file that was copied over another."""
    return digests.checksum(f"{path.parent.name}/{path.name}", body).to_bytes(4)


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
                random.SystemRandom().shuffle(remaining)  # hosts may have seeded `random` alike
                shuffled = True
            batch: list[str] = []
            while remaining and len(batch) < size:
                if not self.is_done(key := remaining.pop()):
                    batch.append(key)
            if batch:
                yield batch


def missing(
    extractor: Extractor, items: Mapping[str, Item], cache: VectorCache | None
) -> dict[str, Item]:
    """The items that the cache has no file for."""
    return {key: each for key, each in items.items() if not (cache and cache.holds(extractor, key))}


def cached(
    extractor: Extractor,
    items: Mapping[str, Item],
    compute: Callable[[Uncached[Item]], Iterable[tuple[str, Vectors]]],
    width: int,
    cache: VectorCache | None,
    *,
    progress_label: str | None,
    trim: bool = True,
) -> Iterator[tuple[str, Vectors]]:
    """Yields each item's key and features, from the cache or newly computed, in no fixed order.

    Args:
        extractor: what makes the features. The cache keeps each extractor's apart.
        items: the inputs, each under a hash of its content.
        compute: encodes the uncached items. It must take their keys from `Uncached.batches`.
        width: the size of each region's vector, since the cache stores flat arrays.
        cache: unset, everything is computed and nothing is kept.
        progress_label: what the progress bar calls the items. Unset, there is no bar.
        trim: False leaves it to an outer call to keep the cache within its limit, which is slow.
    """

    def read(key: str) -> Vectors | None:
        values = cache.read(extractor, key) if cache else None
        return None if values is None else values.reshape(-1, width)

    remaining = dict(items)
    while remaining:  # a second round reads what other processes have encoded meanwhile
        for key in list(remaining):
            if (features := read(key)) is not None:
                del remaining[key]
                yield key, features
        uncached = Uncached(remaining, lambda key: read(key) is not None)
        computed = compute(uncached)
        if len(uncached) > _MIN_FOR_A_BAR and progress_label:
            title = f"{progress_label}, {extractor.short_name}"
            computed = progress_bar(computed, title, len(uncached), unit="", delay=2, mininterval=1)
        for key, features in computed:
            require(
                np.isfinite(features).all(),
                f"{extractor.name} gave values that are not finite; check its weights.",
            )
            if cache and not uncached.is_done(key):
                cache.write(extractor, key, features)
            del remaining[key]
            yield key, features
    if cache and trim:
        cache.trim()
