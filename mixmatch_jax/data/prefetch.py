"""Preparing batches on threads while the device computes."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(
    make: Callable[[int], Item], indices: Iterable[int], *, threads: int = 2
) -> Generator[Item, None, None]:
    """Yields `make(index)` in order, holding at most two items per thread ahead."""
    ahead: collections.deque[Future[Item]] = collections.deque()
    executor = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")
    try:
        for index in indices:
            ahead.append(executor.submit(make, index))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
