"""The one exception that stands for a user's mistake."""

import contextlib
from collections.abc import Collection, Iterator
from itertools import islice

_LISTED = 200


class UserError(Exception):
    """A mistake in a file, flag or setting. Its one-line message names the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def some_of(items: Collection[str], limit: int = 5) -> str:
    """Names the first few items, so that a message stays on one readable line."""
    rest = len(items) - limit
    return ", ".join(islice(items, limit)) + (f" and {rest:,} more" if rest > 0 else "")


class Problems:
    """Collects what is wrong with a file's rows, so that one attempt shows all of it."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, place: str, problem: object) -> None:
        self._places.setdefault(str(problem), []).append(place)

    @contextlib.contextmanager
    def noting(self, place: str) -> Iterator[None]:
        """Takes a ValueError as the problem of this place."""
        try:
            yield
        except ValueError as error:
            self.add(place, error)

    def require_none(self, source: object) -> None:
        entries = [
            f"[{some_of(places, _LISTED)}] {problem}." for problem, places in self._places.items()
        ]
        rest = f" And {len(entries) - _LISTED:,} more." * (len(entries) > _LISTED)
        require(not entries, f"{source}: {' '.join(entries[:_LISTED])}{rest}")


class Diverged(UserError):
    """The loss or its gradient stopped being finite."""
