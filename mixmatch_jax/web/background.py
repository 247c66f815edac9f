"""Runs `Refitting` in a process of its own, so that it never holds the page up."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection

from mixmatch_jax.few_labels.refitting import Findings, Refitting, Work
from mixmatch_jax.runtime.termination import exit_on_sigterm
from mixmatch_jax.training.compilation import cache_compilations
from mixmatch_jax.web.hosting import ignoring

logger = logging.getLogger(__name__)


class Background:
    """Hands the process the latest work, for one step after another.

    Attributes:
        findings: those of the latest step.
    """

    def __init__(self, refitting: Refitting, work: Callable[[], Work]) -> None:
        self.findings, self._refitting, self._work = Findings(), refitting, work
        self._changed, self._is_last = threading.Event(), False
        context = multiprocessing.get_context("spawn")  # a fork would copy JAX's threads' locks
        self._pipe, self._other_end = context.Pipe()
        self._process = context.Process(target=_steps, args=[self._other_end])
        self._process.daemon = True
        self._thread = threading.Thread(target=self._converse, daemon=True)

    def start(self) -> None:
        # The process inherits this, so that Ctrl-C leaves it to do the last fit.
        with ignoring(signal.SIGINT):
            self._process.start()
        self._other_end.close()
        self._thread.start()

    def notify(self) -> None:
        """Says that a row has been labelled or skipped."""
        self._changed.set()

    def finish(self) -> Findings:
        """Waits until the saved model has every label."""
        self._is_last = True
        self.notify()
        self._thread.join()
        return self.findings

    def _converse(self) -> None:
        try:
            self._pipe.send(self._refitting)
            while True:
                self._changed.clear()
                is_last = self._is_last
                self._pipe.send(self._work()._replace(last=is_last))
                earlier, self.findings = self.findings, self._pipe.recv()
                if is_last:
                    return
                if self.findings.error not in (None, earlier.error):
                    logger.warning(f"The model cannot be fitted: {self.findings.error}")
                if self.findings.finished:
                    self._changed.wait()
        except (EOFError, OSError):
            error = "The process that fits it has ended, perhaps for lack of memory; start again."
            self.findings = self.findings._replace(finished=True, error=error)


def _steps(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows it is not inherited
    exit_on_sigterm()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)
    cache_compilations()
    with contextlib.suppress(EOFError, ConnectionError):
        refitting = pipe.recv()
        while True:
            pipe.send(refitting.step(pipe.recv()))
            # Any doubts about the towers have been logged, and each fit's would only repeat.
            logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)


def _end_with_parent() -> None:
    """Else a long step could outlive a killed page, and save its model over a later one."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
