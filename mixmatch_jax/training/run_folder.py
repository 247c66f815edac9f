"""A run's folder: whose it is, and whether the run is finished."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from etils import epath

from mixmatch_jax.config import RunConfig, flat_settings
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, hosts

FORMAT_VERSION = 1
CONFIG = "config.json"
RESULT = "result.json"

# These change how a run is carried out and reported, but not what it computes.
_FREE_SETTINGS = {"log_every", "checkpoint_every", "shard_state", "rematerialize"}
_PREPARATIONS = {
    *("checkpoints", "weights", "tensorboard", "first_round", "metrics.jsonl"),
    *("label_split.json", "text.json", "start.json", "model.json", "tokenizer.json"),
}

Result = dict[str, Any]


@contextlib.contextmanager
def claimed(workdir: epath.PathLike, config: RunConfig) -> Iterator[epath.Path]:
    """The folder, for this run alone. One that holds anything else is refused untouched."""
    folder = folders.as_path(workdir)
    settings = {"format_version": FORMAT_VERSION, **dataclasses.asdict(config)}
    with hosts.together():
        _require_ours(folder, config)
    if hosts.on_any_host((folder / RESULT).exists()):  # only read from now on, so it needs no lock
        yield folder
        return
    with held(folder):
        with hosts.together():
            if hosts.is_primary():
                _require_ours(folder, config)  # another run may have come and gone in between
                if not (folder / CONFIG).exists():
                    folders.write_json(folder / CONFIG, settings)
        with hosts.together():
            require(
                (folder / CONFIG).exists(),
                f"The hosts do not share {folder}; use a gs:// path or a network file system.",
            )
        try:
            yield folder
        finally:
            if hosts.is_primary() and not _has_begun(folder):
                _unbind(folder)


def _has_begun(folder: epath.Path) -> bool:
    metrics = folder / "metrics.jsonl"
    traces = ("checkpoints/[0-9]*", "weights/[0-9]*", f"first_round/{CONFIG}", RESULT)
    logged = metrics.exists() and metrics.stat().length > 0
    return logged or any(any(folder.glob(pattern)) for pattern in traces)


def _unbind(folder: epath.Path) -> None:
    """Lets the corrected command use the folder of a run that failed before it had any result."""
    for path in folders.contents(folder):
        if path.name in _PREPARATIONS:
            folders.remove(path)
    (folder / CONFIG).unlink()


@contextlib.contextmanager
def held(folder: epath.Path) -> Iterator[None]:
    """One host takes the folder's lock for all of them. If it cannot, all raise `Busy`."""
    with contextlib.ExitStack() as stack:
        with hosts.together(folders.Busy):
            if hosts.is_primary():
                stack.enter_context(folders.exclusive(folder))
        yield


def _require_ours(folder: epath.Path, config: RunConfig) -> None:
    if not (folder / CONFIG).exists():
        require(
            not folders.contents(folder),
            f"{folder} holds files that are not a run's; choose a new or empty --workdir.",
        )
        return
    # Settings that a later release adds count as having had their defaults.
    defaults = flat_settings(dataclasses.asdict(type(config)()))
    saved = defaults | flat_settings(folders.read_manifest(folder / CONFIG, FORMAT_VERSION))
    wanted = flat_settings(dataclasses.asdict(config))
    in_use = f"methods.{wanted.get('method')}."
    differences = [
        f"{name} ({saved[name]} there, {wanted[name]} here)"
        for name in sorted(wanted.keys() - _FREE_SETTINGS)
        if name.startswith(in_use) or not name.startswith("methods.")
        if _comparable(saved[name]) != _comparable(wanted[name])
    ]
    require(
        not differences,
        f"{folder} holds a run with another config: {', '.join(differences)}; "
        "choose another --workdir, or repeat that run's settings.",
    )


def _comparable(setting: Any) -> Any:
    """A shell's completion adds a slash to a folder's name."""
    return setting.rstrip("/") if isinstance(setting, str) else setting


def finished_result(folder: epath.Path) -> Result | None:
    return folders.read_json(folder / RESULT) if (folder / RESULT).exists() else None


def write_json(path: epath.Path, content: Any) -> None:
    """One host writes, and all can read the file afterwards."""
    with hosts.together():
        if hosts.is_primary():
            folders.write_json(path, content)


def pin(path: epath.Path, content: Any, remedy: str) -> None:
    """Records a fact that a resumed run must share with its beginning."""
    with hosts.together():
        if not hosts.is_primary():
            return
        if path.exists():
            require(folders.read_json(path) == content, f"{path} no longer fits: {remedy}.")
        else:
            folders.write_json(path, content)
