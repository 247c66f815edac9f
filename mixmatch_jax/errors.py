"""Errors that a user can fix, and helpers for their messages."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

_MAX_LISTED = 200


class UserError(Exception):
    """A mistake in a file, flag or setting. Its one-line message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    """Raises `UserError` with this message unless the condition holds."""
    if not condition:
        raise UserError(message)


def some_of(items: Collection[str], limit: int = 5) -> str:
    """Lists the first `limit` items and counts the rest, so that a message stays readable."""
    rest = len(items) - limit
    return ", ".join(islice(items, limit)) + (f" and {rest:,} more" if rest > 0 else "")


class Problem(NamedTuple):
    """What is wrong with one row.

    Attributes:
        row: its id if the table has an id column, and otherwise its index in the input, from 0.
            It is None if the problem is not one row's, as with a file that several rows share.
        place: where the problem is, for a message, such as "line 3".
        problem: the cause and the remedy.
    """

    row: int | str | None
    place: str
    problem: str


class BadRows(UserError):
    """Some rows cannot be used. `problems` holds all of them, even where the message is cut."""

    def __init__(self, message: str, source: str, problems: Iterable[Problem]) -> None:
        super().__init__(message)
        self.source, self.problems = source, tuple(problems)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.source, self.problems), vars(self)


class Problems:
    """Collects the problems of many rows, so that one error can report them all."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    def add(self, place: str, problem: object, row: int | str | None = None) -> None:
        self.found.append(Problem(row, place, str(problem)))

    @contextlib.contextmanager
    def noting(self, place: str, row: int | str | None = None) -> Iterator[None]:
        """Records a `ValueError` from inside the block as this place's problem, and goes on."""
        try:
            yield
        except ValueError as error:
            self.add(place, error, row)

    def require_none(self, source: object) -> None:
        if self.found:
            raise self.error(source)

    def error(self, source: object) -> BadRows:
        """Its message begins with `source`."""
        places: dict[str, list[str]] = {}
        for each in self.found:
            places.setdefault(each.problem, []).append(each.place)
        entries = [f"[{some_of(at, _MAX_LISTED)}] {problem}." for problem, at in places.items()]
        if len(entries) > _MAX_LISTED:
            entries[_MAX_LISTED:] = [f"And {len(entries) - _MAX_LISTED:,} more."]
        return BadRows(f"{source}: {' '.join(entries)}", str(source), self.found)


class Diverged(UserError):
    """A loss, a gradient or a prediction is NaN or infinite."""
