"""Ends a process on SIGTERM by an exception, so that half-written files are cleaned up."""

import os
import signal
import sys
import threading


def exit_on_sigterm() -> None:
    sys.unraisablehook = _repeat_dropped_exit
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _repeat_dropped_exit(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops exceptions in the garbage collector's callbacks, and JAX has one."""
    if dropped.exc_type is SystemExit:
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(dropped)
