"""A run's folder: claiming and locking it, protecting a user's files in it, and its records."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from etils import epath

from mixmatch_jax.config import RunConfig
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders, hosts, lease
from mixmatch_jax.training.records.settings import CONFIG, record_of, require_same_settings

RESULT = "result.json"
START = "start.json"

# The files that a run writes before its first step.
_WRITTEN_BEFORE_TRAINING = re.compile(
    r"(label_split|seen_labels|teacher|text|data|start|optimizer|model|tokenizer)\.json|metrics\.jsonl"
    r"|(method|backbone)_code\.json"
    r"|tensorboard/events\.out\.tfevents\.\d+|(checkpoints|weights)/\d+\.orbax-checkpoint-tmp[^/]*"
)
_SUBFOLDERS = ("checkpoints", "weights", "tensorboard", "first_round")
_WRITTEN_AFTER_START = ("model.json", "tokenizer.json", "metrics.jsonl", "teacher.json", RESULT)
_IN_A_CHECKPOINT = re.compile(r"_CHECKPOINT_METADATA|orbax\.checkpoint|state|pytree|commit_.*")

Result = dict[str, Any]


@contextlib.contextmanager
def claimed(workdir: epath.PathLike, config: RunConfig) -> Iterator[epath.Path]:
    """Creates or reopens the run's folder, and locks it for the duration of the block.

    A folder that holds other files, or a run with other settings, is refused and left untouched.
    """
    folder = folders.as_path(workdir)
    with hosts.together():
        _require_claimable(folder, config)
    if is_finished(folder):  # only read from now on, so it needs no lock
        yield folder
        return
    with locked(folder):
        is_new = False
        with hosts.together():
            if hosts.is_primary():
                _require_claimable(folder, config)  # another run may have come and gone in between
                if is_new := not (folder / CONFIG).exists():
                    folders.write_json(folder / CONFIG, record_of(config))
        with hosts.together():
            require(
                (folder / CONFIG).exists(),
                f"The hosts do not share {folder}; use a gs:// path or a network file system.",
            )
        try:
            yield folder
        finally:
            if is_new and not _has_progress(folder):
                _undo_claim(folder)


def is_finished(folder: epath.Path) -> bool:
    return hosts.on_any_host((folder / RESULT).exists())


def has_started(folder: epath.Path) -> bool:
    """Whether the run has already accepted its data and its starting model."""
    return hosts.on_any_host((folder / START).exists())


def _has_progress(folder: epath.Path) -> bool:
    metrics = folder / "metrics.jsonl"
    logged = metrics.exists() and folders.size(metrics) > 0
    outputs = folder / "first_round" / CONFIG, folder / RESULT
    return logged or any(path.exists() for path in outputs) or bool(_checkpoints(folder))


def _checkpoints(folder: epath.Path) -> list[epath.Path]:
    found = folders.contents(folder / "checkpoints") + folders.contents(folder / "weights")
    return [path for path in found if path.name.isdigit()]


def _undo_claim(folder: epath.Path) -> None:
    """Removes the records of a run that failed at once, so that the folder can be used again."""
    lease.require_held(folder)
    for part in ("", *_SUBFOLDERS):
        for path in folders.contents(folder / part):
            if _WRITTEN_BEFORE_TRAINING.fullmatch(f"{part}/{path.name}".lstrip("/")):
                folders.remove(path)
    (folder / "first_round/.lock").unlink(missing_ok=True)
    for part in _SUBFOLDERS:
        if not folders.contents(folder / part):
            with contextlib.suppress(OSError, ValueError):  # it is absent, or holds a hidden file
                (folder / part).rmdir()
    if folders.contents(folder) == [folder / CONFIG]:
        (folder / CONFIG).unlink()


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """One host takes the folder's lock for all of them. If it cannot, all raise `FolderBusy`."""
    with contextlib.ExitStack() as stack:
        with hosts.together(folders.FolderBusy):
            if hosts.is_primary():
                stack.enter_context(folders.exclusive(folder))
        yield


def _require_claimable(folder: epath.Path, config: RunConfig) -> None:
    if not (folder / CONFIG).exists():
        require(
            not folders.contents(folder),
            f"{folder} holds files that are not a run's; choose a new or empty --workdir.",
        )
        return
    require_same_settings(folder, config)
    foreign = [str(path) for path in _in_the_way(folder)]
    require(
        not foreign,
        f"The run would replace or delete {some_of(foreign)}, which it did not write; move that.",
    )


def _in_the_way(folder: epath.Path) -> list[epath.Path]:
    """A user's files that the run would overwrite, or would delete with an old checkpoint."""
    # These are listed before `START` is looked for, as a live run may write both in between.
    found = [folder / name for name in _WRITTEN_AFTER_START if (folder / name).exists()]
    if (folder / START).exists():
        found = []
    if not (folder / RESULT).exists():
        for step in _checkpoints(folder):
            with contextlib.suppress(FileNotFoundError):  # a live run has just deleted it
                inside = [step] if step.is_file() else folders.contents(step)
                found += [path for path in inside if not _IN_A_CHECKPOINT.fullmatch(path.name)]
    return found


def finished_result(folder: epath.Path) -> Result | None:
    if not is_finished(folder):
        return None
    result = folders.read_json(folder / RESULT)
    require(
        isinstance(result, dict) and "steps" in result,
        f"{folder / RESULT} is not a run's result; move it.",
    )
    return result


def write_json(path: epath.Path, content: Any) -> None:
    """One host writes, and all can read the file afterwards."""
    with hosts.together():
        if hosts.is_primary():
            folders.write_json(path, content)
