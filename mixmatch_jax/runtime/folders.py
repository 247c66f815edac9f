"""Paths, folder locks and atomic writes of small files, on a disk or in a cloud bucket."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fsspec.config
import platformdirs
from etils import epath
from filelock import FileLock, Timeout

from mixmatch_jax import migrations
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import lease

LOCK = ".lock"
# How file systems without locks answer, such as Lustre and NFS when they are mounted so.
_NO_FILE_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)

# gcsfs would cache a folder's listing for ever, and so miss what other hosts write there.
fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)


class FolderBusy(UserError):
    """Another process holds the folder's lock."""


def user_cache(name: str) -> Path:
    return platformdirs.user_cache_path("mixmatch_jax") / name


def as_path(path: epath.PathLike) -> epath.Path:
    """An absolute path with `~` expanded, or a bucket's URL unchanged.

    Shells do not expand the `~` in `--flag=~/data`, and Orbax takes only absolute paths.
    """
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def size(path: epath.Path) -> int:
    """A file's size in bytes."""
    # epath's `stat` fails on a local file whose owner has no user name, as is usual in Docker.
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def stamp(path: epath.Path) -> object:
    """A value that changes whenever the file is written or replaced. None if there is no file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(path):
            return fsspec.url_to_fs(os.fspath(path))[0].ukey(os.fspath(path))
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def resolved(path: epath.PathLike) -> epath.Path:
    """The absolute path, with symbolic links followed."""
    return as_path(path if is_remote(path) else os.path.realpath(as_path(path)))


def is_inside(path: epath.PathLike, folder: epath.PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, once symbolic links are followed."""
    return resolved(path).is_relative_to(resolved(folder))


def is_real_folder(path: epath.Path) -> bool:
    """Whether `path` is a folder, and not a symbolic link to one."""
    return path.is_dir() and not os.path.islink(path)


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Yields a temporary path to write, which then replaces `path` atomically.

    In a bucket it yields `path` itself, since an object is always replaced atomically.
    """
    lease.require_held(path)
    if is_remote(path):
        yield path
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: epath.Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode())


def write_json(path: epath.Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def copy(source: epath.Path, target: epath.Path) -> None:
    """Copies a file's content, also where `source` is a link, as in the Hub's cache."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, target.open("wb") as file:
        shutil.copyfileobj(original, file, 2**24)


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); restore it or make it again.") from error


def read_manifest(path: epath.Path, kind: str) -> dict[str, Any]:
    """Reads the JSON file that describes a stored thing of this kind, in today's format."""
    return migrations.upgraded(kind, read_json(path), path)


def contents(folder: epath.Path) -> list[epath.Path]:
    """The files and folders directly in `folder`, except hidden ones. Empty if it is absent."""
    if not folder.exists():
        return []
    require(folder.is_dir(), f"{folder} is a file; name a folder.")
    return [path for path in all_contents(folder) if not path.name.startswith(".")]


def all_contents(folder: epath.Path) -> list[epath.Path]:
    """The files and folders directly in an existing folder, including hidden ones."""
    if not is_remote(folder):  # epath would leave out the names that end in a tilde
        return [folder / name for name in os.listdir(folder)]
    # The Cloud Console makes a folder as an empty object, which is listed as its own child.
    return [
        path for path in sorted(set(folder.iterdir())) if path.name != folder.name or path.exists()
    ]


def remove(path: epath.Path) -> None:
    """Deletes a file, a symbolic link (not its target), or a folder with all that it holds."""
    lease.require_held(path)
    if is_real_folder(path):
        path.rmtree()
    else:
        path.unlink()


def exclusive(folder: epath.Path) -> contextlib.AbstractContextManager[None]:
    """Locks a folder against other writers, or raises `FolderBusy`."""
    busy = f"Another process is writing to {folder}; wait for it, or choose another folder."
    return locked(folder / LOCK, busy)


@contextlib.contextmanager
def locked(lock: epath.Path, busy: str) -> Iterator[None]:
    """If the holder is killed, a file lock is freed at once, and a lease expires."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            _lock(lock, stack)
        except (lease.LeaseHeld, Timeout) as error:
            raise FolderBusy(busy) from error
        yield


def _lock(path: epath.Path, held: contextlib.ExitStack) -> None:
    """Takes a file lock or, in a bucket and on a disk that has none, a lease."""
    if not is_remote(path):
        try:
            # Left to itself, filelock would fall back to a file that outlives a dead node.
            held.enter_context(FileLock(path, blocking=False, fallback_to_soft=False))
            return
        except OSError as error:
            if error.errno not in _NO_FILE_LOCKS:
                raise
    held.enter_context(lease.lease(path))
