"""Checking and writing the paths that a user gives in flags such as --output.

An existing file is replaced only if its content shows it to be an earlier output of the same kind,
so that a mistyped path cannot destroy a user's table or a model.
"""

import contextlib
import csv
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, NamedTuple

from etils import epath

from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, staging

_STREAM = re.compile(r"/dev/(std(in|out|err)|fd/\d+)|/proc/.*")

# A folder with one of these files is a model, a run, a study or a store.
_MANIFESTS = ("model.json", "config.json", "study.json", "store.json", staging.UNFINISHED)
# The names that such a folder holds, or may hold later. Any other name in it is free for the user.
_RESERVED = re.compile(
    r"(model|tokenizer|config|start|text|label_split|guesses|result|study|store|examples|digests"
    r"|data|optimizer|fit|labeled_rows|predictions_\w+|(method|backbone)_code)\.json|report\.html"
    r"|results\.(json|md|png)|metrics\.jsonl|review\.safetensors|\..*"
    r"|weights|checkpoints|tensorboard|first_round|region_features"
)


class OutputKind(NamedTuple):
    """A kind of output, such as "predictions".

    `recognizes` says from a file's content whether the file is such an output. If it raises a
    parsing error, the answer is no.
    """

    name: str
    recognizes: Callable[[epath.Path], bool]


def beginning(path: epath.Path, size: int = 65536) -> str:
    """The first `size` bytes of any file as text, for use in `OutputKind.recognizes`."""
    with path.open("rb") as file:
        return file.read(size).decode("utf-8-sig", errors="replace")


def json_kind(name: str, *keys: str) -> OutputKind:
    """The kind of output that is a JSON object with all of these keys."""

    def recognizes(path: epath.Path) -> bool:
        return beginning(path, 1) == "{" and json.loads(path.read_bytes()).keys() >= set(keys)

    return OutputKind(name, recognizes)


def output_file(
    path: epath.PathLike, kind: OutputKind, inputs: Iterable[epath.PathLike | None] = ()
) -> epath.Path:
    """Checks that a file may be written, so that a command can fail before its long work.

    It creates nothing. `inputs` are the other files that the command reads or writes.
    """
    named, target = folders.as_path(path), folders.resolved(path)
    require(not target.is_dir(), f"{named} is a folder; name a file to write.")
    if not folders.is_remote(target):
        _require_writable(named, target)
    require(
        not any(_same_file(target, folders.resolved(each)) for each in inputs if each),
        f"{named} is also given for another purpose; name another file to write.",
    )
    _require_unreserved(named)
    require(
        not target.exists() or not folders.size(target) or _is_earlier_output(target, kind),
        f"{named} exists, and is not an earlier file of {kind.name}; "
        "name another file, or delete it yourself.",
    )
    return named


def output_folder(path: epath.PathLike, earlier: Collection[str] = ()) -> epath.Path:
    """Checks that `staging.new_folder` may fill a folder, and creates nothing."""
    folder = folders.as_path(path)
    _require_unreserved(folder)
    staging.require_free(folder, earlier)
    return folder


@contextlib.contextmanager
def writing(path: epath.PathLike, kind: OutputKind) -> Iterator[IO[bytes]]:
    """Yields a file to write, whose content replaces `path` atomically when the block ends.

    If `path` is a symbolic link, its target is replaced and the link stays.
    """
    target = folders.resolved(output_file(path, kind))
    # The temporary file has no name, so that even a killed process leaves nothing behind.
    folder = None if folders.is_remote(target) else _nearest_existing(target.parent)
    with tempfile.TemporaryFile(dir=folder) as content:
        yield content
        output_file(path, kind)  # the user may have put a file there meanwhile
        content.seek(0)
        target.parent.mkdir(parents=True, exist_ok=True)
        with folders.replacing(target) as draft, draft.open("wb") as file:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            shutil.copyfileobj(content, file)


def _require_writable(named: epath.Path, target: epath.Path) -> None:
    is_special = os.path.lexists(target) and not os.path.isfile(target)
    require(
        not is_special and not _STREAM.fullmatch(str(named)),
        f"{named} is not an ordinary file; name one, or leave the flag out.",
    )
    folder = _nearest_existing(target.parent)
    require(folder.is_dir(), f"{folder} is a file, so {named} cannot be written; check the path.")
    require(
        all(os.access(each, os.W_OK) for each in (folder, _nearest_existing(target))),
        f"There is no permission to write {named}; name another file.",
    )


def _nearest_existing(path: epath.Path) -> epath.Path:
    return next(each for each in (path, *path.parents) if each.exists())


def _same_file(first: epath.Path, second: epath.Path) -> bool:
    on_disk = os.path.exists(first) and os.path.exists(second)
    return os.path.samefile(first, second) if on_disk else first == second


def _require_unreserved(named: epath.Path) -> None:
    target = folders.resolved(named)
    for part in (named, *named.parents, target, *target.parents):
        require(
            not (_RESERVED.fullmatch(part.name) and _is_ours(part.parent)),
            f"{named} belongs to the model, run or store in {part.parent}; choose another name.",
        )


def _is_ours(folder: epath.Path) -> bool:
    """Whether the folder is a model, run, study or store of this package.

    Other programs write a config.json too, but with no format version in it and no lock beside it.
    """
    manifests = [folder / name for name in _MANIFESTS if (folder / name).exists()]
    return bool(manifests) and (
        (folder / folders.LOCK).exists()
        or any(each.is_file() and '"format_version"' in beginning(each) for each in manifests)
    )


def _is_earlier_output(path: epath.Path, kind: OutputKind) -> bool:
    try:
        return kind.recognizes(path)
    except (ValueError, csv.Error, zipfile.BadZipFile):
        return False
