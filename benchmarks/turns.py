"""Timing on a machine whose speed drifts: contenders take turns, and are compared turn by turn."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from benchmarks.isolation import ProcessLost

REST_SECONDS = 0.2  # the last contender's threads spin for a while before they sleep


class Spread(NamedTuple):
    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{self.median:.3g} ({self.lowest:.3g}–{self.highest:.3g})"


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def take_turns(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """The seconds that each contender reports in each round. One whose process dies is left out."""
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    for index in range(rounds):
        for name in list(seconds)[:: -1 if index % 2 else 1]:
            time.sleep(REST_SECONDS)
            try:
                seconds[name].append(turns[name]())
            except ProcessLost:
                del seconds[name]
    return seconds


def speedup(ours: Sequence[float], *peers: Sequence[float]) -> Spread:
    """The peer's time over ours in each round, for whichever peer is the fastest."""
    return min(Spread.of([b / a for a, b in zip(ours, peer, strict=True)]) for peer in peers)


class Stopwatch:
    """Warms a step up, and then times it. Fast steps run in bursts, as in a training loop."""

    def __init__(self, step: Callable[[], Any], wait: Callable[[Any], object]) -> None:
        self._step, self._wait, self._burst = step, wait, 1
        self.first_seconds = self.seconds()
        # On a GPU the next few steps record CUDA graphs, and one of them can take seconds.
        if min(self.seconds() for _ in range(2)) < 2:
            quickest = min(self.seconds() for _ in range(3))
            self._burst = min(50, math.ceil(0.5 / quickest))

    def steady_seconds(self) -> float:
        """Leaves out the first step after a pause, which is slow to get its freed memory back."""
        self._wait([self._step()])
        return self.seconds()

    def seconds(self) -> float:
        results = (self._step() for _ in range(self._burst))  # the last ten are kept and waited for
        return timed(lambda: self._wait(list(deque(results, maxlen=10)))) / self._burst
