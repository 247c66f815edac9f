"""The one exception that stands for a user's mistake."""

from collections.abc import Collection
from itertools import islice


class UserError(Exception):
    """A mistake in a file, flag or setting. Its one-line message names the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def some_of(items: Collection[str], limit: int = 5) -> str:
    """Names the first few items, so that a message stays on one readable line."""
    rest = len(items) - limit
    return ", ".join(islice(items, limit)) + (f" and {rest:,} more" if rest > 0 else "")
