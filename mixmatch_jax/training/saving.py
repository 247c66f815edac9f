"""What the loop saves, and when: the best weights, its state, and a last checkpoint on a signal."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.runtime import hosts
from mixmatch_jax.weights.checkpoints import Checkpoints, DamagedCheckpoint

logger = logging.getLogger(__name__)

Scores = dict[str, Any]
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STEPS_BETWEEN_POLLS = 10


class BestWeights:
    """Saves the weights with the highest dev accuracy so far, and the earlier ones on a tie.

    Without `evaluate`, it saves the newest. A resumed run goes on from those already in `saved`.
    """

    def __init__(self, saved: Checkpoints, evaluate: Callable[[Weights], Scores] | None) -> None:
        self._saved, self._evaluate = saved, evaluate
        self.step: int | None = None
        self.scores: Scores | None = None
        for step in saved.steps:
            try:
                saved.load(step)
                self.step, self.scores = step, saved.notes(step)["dev"]
            except DamagedCheckpoint as error:
                logger.warning(f"{error} The best weights will be chosen from the remaining steps.")
                saved.delete(step)

    def offer(self, step: int, weights: Weights) -> Scores | None:
        """Evaluates the weights, saves them if they are the best, and returns their scores."""
        scores = self._evaluate(weights) if self._evaluate else None
        worse = scores and self.scores and scores["accuracy"] <= self.scores["accuracy"]
        if not worse and (self.step is None or step > self.step):  # a resumed run may repeat steps
            self._saved.save(step, weights, {"dev": scores})
            self.step, self.scores = step, scores
        return scores

    def wait(self) -> None:
        self._saved.wait()


def storable(tree: Any) -> Any:
    """Losslessly turns PRNG keys into their bits, widens narrow types and replaces empty arrays.

    A user's optimizer or method may keep any arrays, and a checkpoint holds only non-empty 32-bit
    ones.
    """

    def widened(array: Array) -> Array:
        if _is_key(array):
            return jax.random.key_data(array)
        if not array.size:
            return jnp.zeros_like(array.sum(), jnp.int32)
        if array.dtype.itemsize < 4:
            return array.astype(jnp.float32)
        return array

    return jax.tree.map(widened, tree)


def restored(stored: Any, like: Any) -> Any:
    """Undoes `storable`, given the shapes and types that the tree had."""

    def narrowed(array: Array, wanted: Any) -> Array:
        if _is_key(wanted):
            return jax.random.wrap_key_data(array, dtype=wanted.dtype)
        if not wanted.size:
            return jnp.zeros(wanted.shape, wanted.dtype)
        return array if array.dtype == wanted.dtype else array.astype(wanted.dtype)

    return jax.tree.map(narrowed, stored, like)


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


class Interrupted(KeyboardInterrupt):
    """A run stopped on request, after saving. The same command resumes it."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. Run the same command to resume.")
        self.exit_status = 128 + signal_number


class StopRequest(contextlib.AbstractContextManager["StopRequest"]):
    """Catches SIGTERM and Ctrl-C, so the loop can save first. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def agreed(self, step: int) -> bool:
        """Whether all hosts should stop after this step, because one of them has had a signal.

        Asking the other hosts stalls the devices, so that is done only every few steps.
        """
        polls = jax.process_count() == 1 or step % _STEPS_BETWEEN_POLLS == 0
        return polls and hosts.on_any_host(self.signal_number is not None)

    def _note(self, number: int, _: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
