"""A table's picture cell: the pictures or videos that it names, and where their files are."""

import collections
import os
import re
import unicodedata
from collections.abc import Collection, Iterable

from etils import epath

from mixmatch_jax.data.media.copies import is_url
from mixmatch_jax.data.tables.cells import Record

_PICTURE_SUFFIXES = "jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|p[pg]m|hei[cf]"
_VIDEO_SUFFIXES = "mp4|m4v|mov|mkv|webm|avi"
SUFFIX = rf"\.(?:{_PICTURE_SUFFIXES}|npz|{_VIDEO_SUFFIXES})"
"""A pattern for the suffix of any file that a cell may name: a picture, features or a video."""
# A file's name may itself hold these separators, so they count only straight after a suffix.
_BETWEEN_NAMES = re.compile(rf"(?i)({SUFFIX}) *[;|,][;|, ]*")
_BETWEEN_URLS = re.compile(r"(?i)(?<=[^;|, ]) *[;|,][;|, ]*(?=(?:https?|gs)://)|(?<=\S); +")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|(?i:file|https?|gs)://")


def has_picture_suffix(name: str) -> bool:
    return bool(re.search(rf"(?i)\.({_PICTURE_SUFFIXES})$", name))


def has_video_suffix(name: str) -> bool:
    return bool(re.search(rf"(?i)\.({_VIDEO_SUFFIXES})$", name))


def names_in(cell: str) -> list[str]:
    """The file names in a cell, in order. An empty cell gives [""], which is a missing picture."""
    parted = _BETWEEN_URLS.sub("\n", cell) if is_url(cell) else _BETWEEN_NAMES.sub("\\1\n", cell)
    lines = parted.split("\n")
    return list(filter(None, map(str.strip, lines))) or [""]


def cell_from_names(names: Iterable[str]) -> str:
    """The inverse of `names_in`: writes file names as one cell."""
    listed = list(filter(None, names))
    cell = "; ".join(listed)
    return cell if names_in(cell) == listed else "\n".join(listed)


def picture_cell(row: Record, column: str | None) -> str:
    """A picture cell as text, also where the table holds a list of names."""
    content = row.content(column)
    return cell_from_names(content) if isinstance(content, list) else row.text(column)


def resolve_path(folder: epath.Path, name: str) -> epath.Path:
    """Resolves a path from a table's cell against `folder`, whichever system the table was made on.

    It accepts Windows' backslashes, and accents stored apart from their letters, as on macOS.
    """
    spelled = os.path.expanduser(name.replace("\\", "/"))
    forms = [spelled, *(unicodedata.normalize(form, spelled) for form in ("NFC", "NFD"))]
    paths = [folder / os.fsdecode(form.encode()) for form in forms]  # UTF-8 in any locale
    return next(filter(os.path.exists, paths), paths[1])


def is_absolute(name: str) -> bool:
    """Whether the path is absolute on any system."""
    return bool(_ABSOLUTE.match(name))


def path_parts(name: str) -> list[str]:
    """The names of a path's folders and file. Label Studio puts ?d= before a local path."""
    parts = re.split(r"[/\\]|\?d=", unicodedata.normalize("NFC", name))
    return [part for part in parts if part not in ("", ".", "..")]


def located(
    names: Collection[str], folder: epath.Path, *, search: bool
) -> tuple[dict[str, epath.Path], dict[str, str]]:
    """The file of each name, and the cause for each name that has none.

    Another machine's absolute path is, with `search`, the file under `folder` whose path ends most
    like it. No other file may end as much like it, and no other name as much like that file.
    """
    paths = {name: resolve_path(folder, name) for name in names}
    foreign = [name for name in names if is_absolute(name) and not paths[name].exists()]
    causes = dict.fromkeys(foreign, "there is no such file; if it has moved, give --images")
    if search and foreign:
        by_ending = collections.defaultdict(list)
        for parent, _, files in os.walk(folder, followlinks=True):
            for path in (epath.Path(parent, file) for file in files):
                for ending in _endings(str(path)):
                    by_ending[ending].append(path)
        spellings = {tuple(path_parts(name)) for name in foreign}
        taken = {os.path.realpath(paths[name]) for name in names if name not in causes}
        claims = collections.Counter(end for each in spellings for end in _endings("/".join(each)))

        def is_anothers(ending: tuple[str, ...]) -> bool:
            """Whether the file has a row of its own, and lies in a folder that the path lacks."""
            [file] = by_ending[ending]
            depth = len(path_parts(os.path.relpath(file, folder)))
            return len(ending) < depth and os.path.realpath(file) in taken

        for name in foreign:
            ending = next((each for each in _endings(name) if each in by_ending), ())
            if not ending:
                causes[name] = f"there is no such file in {folder}"
            elif len(by_ending[ending]) > 1 or claims[ending] > 1 or is_anothers(ending):
                causes[name] = (
                    f"several pictures in {folder} or in the table have this name; give paths that "
                    "are relative to --images"
                )
            else:
                paths[name] = by_ending[ending][0]
                del causes[name]
    return {name: path for name, path in paths.items() if name not in causes}, causes


def _endings(name: str) -> list[tuple[str, ...]]:
    """The path's last parts, the longest run first."""
    parts = path_parts(name)
    return [tuple(parts[start:]) for start in range(len(parts))]
