"""Checking that a resumed or finished run still has its original data, model and code.

A run records a fingerprint of each when it begins, and later calls compare with those records.
"""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import jax
import optax
from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.config import RunConfig, TrainConfig
from mixmatch_jax.data.dataset import Dataset, changes
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.own_backbones import REGISTERED
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.task import Task
from mixmatch_jax.training import run_folder
from mixmatch_jax.training.optimizer import transformation_digest
from mixmatch_jax.training.own_code import code_digest
from mixmatch_jax.training.run_record import as_json
from mixmatch_jax.weights.saved_model import SavedModel, write_description

DATA = "data.json"


def require_same_data(folder: epath.Path, dataset: Dataset) -> None:
    with hosts.together():
        if hosts.is_primary() and (folder / DATA).exists():
            found = changes(folders.read_json(folder / DATA), dataset.fingerprint())
            run_folder.require_unchanged(folder, _in_data(found))


def record_data(folder: epath.Path, dataset: Dataset) -> None:
    """Writes the data's fingerprint, unless the folder has one.

    Call it after all other checks. A folder of format version 1 gains its fingerprint here, and
    must not gain that of changed data.
    """
    with hosts.together():
        if hosts.is_primary() and not (folder / DATA).exists():
            fingerprint = dataset.fingerprint()
            with contextlib.suppress(OSError):  # a finished run may be read-only
                folders.write_json(folder / DATA, fingerprint)


def record_or_check_start(
    folder: epath.Path, config: RunConfig, model: SavedModel, blueprint: Blueprint
) -> None:
    """Records the starting model and the user's own code, or refuses them if they have changed.

    It also writes the model's description, which makes the run's folder a model folder.
    """
    source = next((name for name in ("init_from", "from_bert") if getattr(config, name, "")), None)
    start = f"the model in {source}" if source else "the data's vocabulary"
    with hosts.together():
        if (folder / "model.json").exists():
            run_folder.require_unchanged(folder, list(_model_changes(folder, model, start)))
    fingerprint = {"fingerprint": model.fingerprint()}
    run_folder.pin(folder / run_folder.START, fingerprint, f"{start} has changed")
    if config.optimizer.transformation is not None:
        digest = transformation_digest(config.optimizer, blueprint)
        versions = [jax.__version__, optax.__version__]
        _pin_digest(folder / "optimizer.json", digest, versions, "optimizer.transformation")
    if isinstance(config, TrainConfig):
        _pin_own_code(folder, config, model.config.architecture.backbone)
    finished = run_folder.is_finished(folder)
    with hosts.together():
        if hosts.is_primary() and not finished:
            write_description(model, folder)


def _in_data(found: list[str]) -> list[str]:
    return [f"the data has changed: {', '.join(found)}"] if found else []


def _model_changes(folder: epath.Path, model: SavedModel, start: str) -> Iterator[str]:
    """How the model differs from the folder's `model.json`. `start` names it in the messages."""
    old: dict[str, Any] = folders.read_json(folder / "model.json")
    new = as_json(dataclasses.asdict(model.config))
    if "architecture" in old:  # sizes that a later release adds count as having had their defaults
        old["architecture"] = dataclasses.asdict(Architecture(**old["architecture"]))
    if old.get("task"):
        old["task"] = as_json(dataclasses.asdict(Task.from_json(old["task"])))
    if any(old.get(name) != new.get(name) for name in ("architecture", "sizes")):
        yield f"the sizes of {start} have changed"
    for specs in zip(migrations.sources_in(old), new.get("sources", ()), strict=False):
        first, last = (Extractor(**each["record"]) for each in specs)
        if not first.matches(last):
            yield f"the text tower has changed from {first} to {last}"
    if (folder / DATA).exists():  # the rest stands in for that fingerprint in format version 1
        return
    if new.get("task") and old["task"] != new["task"]:
        yield from _in_data(["the classes, or the number of images per row, changed"])
    before, now = (Extractor.from_json(each.get("extractor")) for each in (old, new))
    if old.get("feature_size") != new.get("feature_size") or (
        before and now and not before.matches(now)
    ):
        yield from _in_data([f"the features' extractor changed from {before} to {now}"])


def _pin_own_code(folder: epath.Path, config: TrainConfig, backbone: str) -> None:
    parts = {
        "method": (config.method, config.chosen_method),
        "backbone": (backbone, REGISTERED.get(backbone)),
    }
    for kind, (name, part) in parts.items():
        if part is not None and (digest := code_digest(part)):
            path, python = folder / f"{kind}_code.json", [sys.implementation.cache_tag]
            _pin_digest(path, digest, python, f"the code of the {kind} {name}")


def _pin_digest(path: epath.Path, digest: str, versions: list[str], subject: str) -> None:
    """Refuses a changed digest. It is recorded anew if the `versions` that it depends on differ."""
    with hosts.together():
        if not hosts.is_primary():
            return
        recorded = folders.read_json(path) if path.exists() else {}
        if recorded.get("versions") != versions:
            with contextlib.suppress(OSError):  # a finished run may be read-only
                folders.write_json(path, {"versions": versions, "digest": digest})
        elif recorded["digest"] != digest:
            run_folder.require_unchanged(path.parent, [f"{subject} has changed"])
