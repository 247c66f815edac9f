"""A run's `config.json`, which records its settings so that it resumes only with the same ones."""

import copy
import dataclasses
import json
from typing import Any, TypeVar

from etils import epath

from mixmatch_jax.config import PretrainConfig, RunConfig, TrainConfig
from mixmatch_jax.errors import require
from mixmatch_jax.methods import GroupMatch
from mixmatch_jax.runtime import folders
from mixmatch_jax.settings import Settings, flat_settings

FORMAT_VERSION = 2
CONFIG = "config.json"

# These may change on resuming, as they do not affect what a run computes.
_FREE_SETTINGS = {"log_every", "checkpoint_every", "shard_state", "rematerialize"}

Config = TypeVar("Config", bound=RunConfig)


def record_of(config: RunConfig) -> dict[str, Any]:
    """The content of `config.json`. Unused settings are null, and unused methods are left out."""
    names = [name for name in flat_settings(config) if not name.startswith("methods.")]
    record: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for name, value in (dict.fromkeys(names) | as_json(config.in_effect())).items():
        *parents, leaf = name.split(".")
        branch = record
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return record


def as_json(settings: Settings) -> Settings:
    """The settings as JSON values. A function becomes its name, and other objects their `repr`."""

    def text(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)

    return json.loads(json.dumps(settings, default=text))


def read_versioned(path: epath.Path) -> dict[str, Any]:
    """Reads a run's `config.json` or a study's `study.json`, in this or an earlier format."""
    return folders.read_manifest(path, FORMAT_VERSION)


def is_version_1(path: epath.Path) -> bool:
    manifest = folders.read_json(path) if path.exists() else None
    return isinstance(manifest, dict) and manifest.get("format_version") == 1


def marked_if_begun(config: Config, workdir: epath.PathLike) -> Config:
    """A run that has begun goes on, even with a setting that new runs may no longer have."""
    begun = (folders.as_path(workdir) / CONFIG).exists()
    return dataclasses.replace(config, begun=True) if begun else config


def with_original_defaults(
    config: Config, workdir: epath.PathLike, manifest: str = CONFIG
) -> Config:
    """The config with the defaults that the run or study in `workdir` began under.

    Some defaults have changed since format version 1 (release 0.1.0), whose runs keep the old ones.
    """
    if not is_version_1(folders.as_path(workdir) / manifest):
        return config
    config = copy.deepcopy(config)
    if isinstance(config, PretrainConfig):
        config.objective = config.chosen_objective
    if isinstance(config, TrainConfig):
        config.data.every_class = False
        config.methods.softmatch.equal_classes = config.methods.freematch.equal_classes = True
        if isinstance(method := config.chosen_method, GroupMatch):
            method.averaged_guesses = bool(config.average_decay)
    return config


def require_same_settings(folder: epath.Path, config: RunConfig) -> None:
    """Refuses a config that differs from the folder's in a setting that affects the result."""
    manifest, wanted = read_versioned(folder / CONFIG), as_json(config.in_effect())
    # Settings that a later release adds count as having had their defaults.
    defaults = with_original_defaults(type(config)(), folder)
    saved = as_json(flat_settings(defaults)) | flat_settings(manifest)
    if manifest["format_version"] == 1:  # it lacks these, and has 0 for the method's own average
        unrecorded = [name for name in wanted if name.endswith((".averaged_guesses", ".class"))]
        saved |= {name: wanted[name] for name in unrecorded}
        if isinstance(config, TrainConfig) and not saved["optimizer.average_decay"]:
            saved["optimizer.average_decay"] = config.chosen_method.average_decay
    class_setting = f"methods.{wanted.get('method')}.class"
    differences = [
        f"{name} ({saved.get(name)} there, {wanted.get(name)} here)"
        for name in sorted({*wanted, class_setting} - _FREE_SETTINGS)
        if saved.get("method") == wanted.get("method") or not name.startswith("methods.")
        if _comparable(saved.get(name)) != _comparable(wanted.get(name))
    ]
    require(
        not differences,
        f"{folder} holds a run with another config: {', '.join(differences)}; "
        "choose another --workdir, or repeat that run's settings.",
    )


def _comparable(setting: Any) -> Any:
    """Ignores the slash that a shell's tab completion adds to a folder's name."""
    return setting.rstrip("/") if isinstance(setting, str) else setting
