"""A lock for a folder where there are no file locks: in a cloud bucket, or on some network disks.

The holder of a lease keeps rewriting a file in the folder. If that file stops changing, another
process concludes that the holder has died, and takes the folder over. Watching for a change,
instead of reading a timestamp, needs no agreement between the machines' clocks.

The holder may only have been paused or cut off from the folder, and may come back. Code that
changes a leased folder therefore calls `require_held` first.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from mixmatch_jax.errors import UserError

RENEWAL_SECONDS = 10.0
_MISSED_RENEWALS_BEFORE_TAKEOVER = 3


class LeaseHeld(Exception):
    """Another process holds the lease."""


class LeaseLost(UserError):
    """Another process has taken over a lease that this process held."""


class _LeaseFile:
    """The lease's file as one holder sees it. It holds that holder's id and a random token."""

    def __init__(self, path: epath.Path) -> None:
        self.path, self._holder = path, uuid.uuid4().hex
        self._lock = threading.Lock()  # so that a check never reads a half-written renewal

    def write(self) -> None:
        with self._lock:
            self.path.write_text(f"{self._holder} {uuid.uuid4().hex}")

    def is_ours(self) -> bool:
        """False also if the file is gone, since a successor deletes it when it finishes."""
        with self._lock:
            return (_read(self.path) or "").startswith(self._holder)


_held: set[_LeaseFile] = set()


@contextlib.contextmanager
def lease(path: epath.Path) -> Iterator[None]:
    """Holds the folder that contains the file `path`, or raises `LeaseHeld`."""
    file, released = _acquire(path), threading.Event()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # if the folder is unreachable, try again later
                if file.is_ours():
                    file.write()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    _held.add(file)
    try:
        yield
    finally:
        _held.remove(file)
        released.set()
        renewer.join()
        if file.is_ours():
            path.unlink(missing_ok=True)


def require_held(path: epath.Path) -> None:
    """Raises `LeaseLost` if `path` is in a folder that this process leased and no longer holds."""
    for file in list(_held):  # a copy, since another thread may take or release a lease
        folder = file.path.parent
        if path.is_relative_to(folder) and not file.is_ours():
            raise LeaseLost(
                f"Another process took over {folder} while this one was paused or could not reach "
                "it, so this one has stopped. Let the other finish or, if it has ended "
                "too, run the same command again."
            )


def _acquire(path: epath.Path) -> _LeaseFile:
    if found := _read(path):
        for _ in range(_MISSED_RENEWALS_BEFORE_TAKEOVER):
            time.sleep(RENEWAL_SECONDS)
            if _read(path) not in (found, None):
                raise LeaseHeld
    file = _LeaseFile(path)
    file.write()
    time.sleep(RENEWAL_SECONDS / 5)  # if two processes start together, the later writer wins
    if not file.is_ours():
        raise LeaseHeld
    return file


def _read(path: epath.Path) -> str | None:
    try:
        return path.read_text()
    except FileNotFoundError:
        return None
