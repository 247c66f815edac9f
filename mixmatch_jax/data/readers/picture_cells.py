"""A table's cell that names several pictures or videos."""

import re
from collections.abc import Iterable

from mixmatch_jax.data.readers.cells import Row

SUFFIX = r"\.(?:jpe?g|png|webp|gif|bmp|tiff?|avif|p[pg]m|heic|npz|mp4|m4v|mov|mkv|webm|avi)"
# A file's name may hold any of these marks, but not straight after a suffix.
_BETWEEN_NAMES = re.compile(rf"(?i)({SUFFIX}) *[;|,][;|, ]*")


def names_in(cell: str) -> list[str]:
    """In order. An empty cell has one empty name, which stands for a missing picture."""
    lines = _BETWEEN_NAMES.sub("\\1\n", cell).split("\n")
    return list(filter(None, map(str.strip, lines))) or [""]


def joined(names: Iterable[str]) -> str:
    """The cell whose `names_in` these are."""
    listed = list(filter(None, names))
    cell = "; ".join(listed)
    return cell if names_in(cell) == listed else "\n".join(listed)


def picture_cell(row: Row, column: str | None) -> str:
    """A list of names becomes text too."""
    content = row.content(column)
    return joined(content) if isinstance(content, list) else row.text(column)
