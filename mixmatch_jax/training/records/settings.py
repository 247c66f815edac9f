"""A run's `config.json`, which records its settings so that it resumes only with the same ones."""

import dataclasses
import json
from typing import Any, TypeVar

from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.config import RunConfig
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.settings import Settings, flat_settings

CONFIG = "config.json"

# These may change on resuming, as they do not affect what a run computes.
_FREE_SETTINGS = {"log_every", "checkpoint_every", "shard_state", "rematerialize"}

Config = TypeVar("Config", bound=RunConfig)


def record_of(config: RunConfig) -> dict[str, Any]:
    """The content of `config.json`. Unused settings are null, and unused methods are left out."""
    names = [name for name in flat_settings(config) if not name.startswith("methods.")]
    record = migrations.header("run")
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


def rules_of(manifest: epath.Path, kind: str = "run") -> migrations.Rules:
    """The rules of the run or study with this `config.json` or `study.json`, or of a new one."""
    with hosts.together():
        found = folders.read_manifest(manifest, kind) if manifest.exists() else None
    return migrations.Rules(found)


def validated(config: Config, workdir: epath.PathLike) -> Config:
    """The checked config. A run that has begun goes on with the settings and defaults it had."""
    rules = rules_of(folders.as_path(workdir) / CONFIG)
    if rules.manifest:
        config = dataclasses.replace(config, begun=True)
    config.validate()
    return rules.with_defaults(config)


def require_same_settings(folder: epath.Path, config: RunConfig) -> None:
    """Refuses a config that differs from the folder's in a setting that affects the result."""
    rules = migrations.Rules(folders.read_manifest(folder / CONFIG, "run"))
    # A setting that the folder does not name counts as having had its default.
    defaults = as_json(flat_settings(rules.with_defaults(type(config)())))
    wanted = as_json(config.in_effect())
    saved = rules.settings(defaults | flat_settings(rules.manifest), wanted, config)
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
