"""Writing a whole folder, such as a store or a model, so that it is never left half written.

The files are first written to a hidden draft folder, and then moved into place. A marker file lets
readers refuse the folder meanwhile, and lets the next attempt clean up after an interrupted one.
"""

import contextlib
import os
import time
import uuid
from collections.abc import Collection, Iterable, Iterator

import fsspec
from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders, lease

# A marker file, which is there from the start of `new_folder` until every file is in place.
UNFINISHED = ".unfinished"
_DRAFTS = ".unfinished-files"
# The marker's text tells the next attempt at which stage this one was interrupted.
_WRITING = f"Writing into {_DRAFTS}."
_MOVING = "Replacing these files:"
# A reader waits this long for files to be moved into place, before it calls the move interrupted.
_MOVE_SECONDS, _SECONDS_BETWEEN_LOOKS = 20, 0.05


@contextlib.contextmanager
def new_folder(path: epath.PathLike, earlier: Collection[str] = ()) -> Iterator[epath.Path]:
    """Yields a hidden draft folder to fill, whose files move into `path` once all are written.

    Anything that a user puts into `path` meanwhile stays apart from them, and is never deleted.

    Args:
        path: the output folder. It must be new or empty, unless `earlier` is given.
        earlier: the names in `path` that the caller knows to be its own earlier output. They stay
            usable until the new files replace them, and other files beside them are left alone.
    """
    folder = folders.as_path(path)
    marker, drafts = folder / UNFINISHED, folder / _DRAFTS
    # Each attempt has its own, so that one which has lost its lease cannot spoil the next one's.
    draft = drafts / uuid.uuid4().hex

    def remove_drafts_and_marker() -> None:
        lease.require_held(folder)
        drafts.rmtree(missing_ok=True)
        marker.unlink(missing_ok=True)

    require_free(folder, earlier)
    with folders.exclusive(folder):
        # Checked again, since another process may have used the folder before it was locked.
        _remove_leaves(require_free(folder, earlier), folder)
        remove_drafts_and_marker()
        if not folders.contents(folder):
            folders.write_text(marker, _WRITING)
        draft.mkdir(parents=True)
        try:
            yield draft
            _require_no_name_clash(draft, folder, earlier)
        except BaseException:
            remove_drafts_and_marker()
            raise
        old = leaves((each for each in folders.contents(folder) if each.name in earlier), folder)
        new = leaves(folders.all_contents(draft), draft)
        folders.write_text(marker, "\n".join([_MOVING, *old, *new]))
        _remove_leaves(old, folder)
        for name in new:
            _move(draft / name, folder / name)
        remove_drafts_and_marker()


def require_free(path: epath.PathLike, earlier: Collection[str] = ()) -> list[str]:
    """Refuses a folder that `new_folder` may not fill.

    Returns the files that an interrupted attempt left there, which are safe to delete.
    """
    folder, marker = folders.as_path(path), folders.as_path(path) / UNFINISHED
    present = folders.contents(folder)
    if not (present and marker.exists()):
        require(
            not present or earlier, f"{folder} is not empty; delete it or choose another --output."
        )
        return []
    found, stage = leaves(present, folder), marker.read_text()
    if stage.startswith(_MOVING):
        moved = stage.splitlines()
        return [name for name in found if any(f"{each}/".startswith(f"{name}/") for each in moved)]
    foreign = [
        name
        for name in found
        if stage or os.path.islink(folder / name) or not migrations.is_unstaged_output(name)
    ]
    require(
        not foreign,
        f"{folder} is not empty: it holds {some_of(foreign)}, which this command may not have "
        "written; move them, or choose another --output.",
    )
    return found


def require_finished(folder: epath.Path, writer: str = "the command that writes it") -> None:
    """Refuses to read a folder that is not complete. Waits if its files are moving into place."""
    deadline = time.monotonic() + _MOVE_SECONDS
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        while True:
            require(
                (folder / UNFINISHED).read_text().startswith(_MOVING)
                and time.monotonic() < deadline,
                f"{folder} is unfinished: {writer} is still running or was interrupted; let it "
                "finish, or run it again.",
            )
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def is_finished(folder: epath.Path) -> bool:
    """Whether the folder has files, and `new_folder` is not still writing or moving them."""
    return bool(folders.contents(folder)) and not (folder / UNFINISHED).exists()


def _require_no_name_clash(draft: epath.Path, folder: epath.Path, earlier: Collection[str]) -> None:
    others = {each.name for each in folders.all_contents(folder)} - set(earlier)
    taken = [each.name for each in folders.all_contents(draft) if each.name in others]
    require(
        not taken,
        f"Something else has put {some_of(taken)} into {folder}; choose another --output.",
    )


def _move(source: epath.Path, target: epath.Path) -> None:
    lease.require_held(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if folders.is_remote(source):
        # epath renames only into an existing folder, and a bucket has no empty ones.
        filesystem, _ = fsspec.url_to_fs(os.fspath(source))
        filesystem.cp_file(os.fspath(source), os.fspath(target))
        source.unlink()
    else:
        source.rename(target)


def leaves(paths: Iterable[epath.Path], root: epath.Path) -> list[str]:
    """The files, links and empty folders at or under these paths, as paths relative to `root`."""
    names = []
    for path in sorted(paths):
        inner = folders.all_contents(path) if folders.is_real_folder(path) else []
        names += leaves(inner, root) or ["/".join(path.parts[len(root.parts) :])]
    return names


def _remove_leaves(names: Iterable[str], root: epath.Path) -> None:
    """Deletes these paths under `root`, and then the folders that this leaves empty."""
    for name in names:
        path = root / name
        folders.remove(path)
        for parent in path.parents:
            if parent == root or not parent.exists() or folders.all_contents(parent):
                break
            parent.rmtree()
