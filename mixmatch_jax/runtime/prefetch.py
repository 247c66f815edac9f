"""Preparing batches on threads while the device computes."""

import collections
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Index = TypeVar("Index")
Item = TypeVar("Item")

_THREADS = min(16, max(2, os.cpu_count() or 2))


def prefetch(
    make: Callable[[Index], Item],
    indices: Iterable[Index],
    *,
    threads: int = _THREADS,
    ahead: int = 2,
) -> Generator[Item, None, None]:
    """Yields `make(index)` in order, holding `ahead` more items than there are threads."""
    futures: collections.deque[Future[Item]] = collections.deque()
    executor = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")
    try:
        for index in indices:
            futures.append(executor.submit(make, index))
            if len(futures) > threads + ahead:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def one_ahead(started: Iterable[Item]) -> Iterator[Item]:
    """Yields each item only after the next one has been drawn from `started`.

    JAX dispatches asynchronously, so the device works on the next batch while the caller waits for
    this one's result.
    """
    return (item for item, _ in itertools.pairwise(itertools.chain(started, [None])))  # type: ignore[misc]
