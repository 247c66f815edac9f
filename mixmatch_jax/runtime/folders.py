"""Writing folders and small files safely, on a disk or in a bucket."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import fsspec.config
from etils import epath
from filelock import FileLock, Timeout

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime.lease import Held, lease

_LOCK = ".lock"
_UNFINISHED = ".unfinished"

# gcsfs would keep a folder's listing for ever, and so miss what other hosts write there.
fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)


class Busy(UserError):
    """Another process holds the folder."""


def as_path(path: epath.PathLike) -> epath.Path:
    """Shells leave `~` alone in `--flag=~/data`, and Orbax takes only absolute paths."""
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Where to write so that `path` changes whole or not at all. A bucket does that by itself."""
    if is_remote(path):
        yield path
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def output_file(path: epath.PathLike, others: Iterable[epath.PathLike | None] = ()) -> epath.Path:
    """Fails before the work is done, not after. `others` are files that it must not replace."""
    target = as_path(path)
    require(not target.is_dir(), f"{target} is a folder; name a file to write.")
    require(
        all(os.path.realpath(target) != os.path.realpath(as_path(each)) for each in others if each),
        f"{target} is also given for another purpose; name another file to write.",
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def write_text(path: epath.Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text)


def write_json(path: epath.Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); restore it or make it again.") from error


def read_manifest(path: epath.Path, version: int) -> dict[str, Any]:
    """Reads the JSON file that describes a stored folder, and checks its format version."""
    manifest = read_json(path)
    found = manifest.get("format_version") if isinstance(manifest, dict) else None
    require(found is not None, f"{path} was not written by mixmatch_jax; check the path.")
    require(
        found == version,
        f"{path} has format version {found}, and this release reads {version}; "
        "upgrade mixmatch_jax.",
    )
    return manifest


def contents(folder: epath.Path) -> list[epath.Path]:
    """What a folder holds, apart from hidden files."""
    if not folder.exists():
        return []
    require(folder.is_dir(), f"{folder} is a file; name a folder.")
    return [path for path in folder.iterdir() if not path.name.startswith(".")]


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    """Keeps a second process from writing to the folder. The lock dies with its holder."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / _LOCK
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lease(path) if is_remote(path) else FileLock(path, blocking=False))
        except (Held, Timeout) as error:
            raise Busy(
                f"Another process is writing to {folder}; wait for it, or choose another folder."
            ) from error
        yield


@contextlib.contextmanager
def new_folder(path: epath.PathLike) -> Iterator[epath.Path]:
    """An empty folder to fill. Only what an unfinished attempt left there is ever deleted."""
    folder = as_path(path)
    marker = folder / _UNFINISHED

    def require_free() -> None:
        require(
            not contents(folder) or marker.exists(),
            f"{folder} is not empty; delete it or choose another --output.",
        )

    require_free()
    with exclusive(folder):
        require_free()  # another process may have filled it in between
        _empty(folder)
        marker.write_text("")
        try:
            yield folder
        except BaseException:
            _empty(folder)
            marker.unlink()
            raise
        marker.unlink()


def require_finished(folder: epath.Path, command: str) -> None:
    require(
        not (folder / _UNFINISHED).exists(),
        f"{folder} is unfinished: `{command}` is still running or was interrupted; run it again.",
    )


def remove(path: epath.Path) -> None:
    if path.is_dir():
        path.rmtree()
    else:
        path.unlink()


def _empty(folder: epath.Path) -> None:
    for path in contents(folder):
        remove(path)
