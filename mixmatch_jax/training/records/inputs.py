"""The record of the data, model and code that a run or a study began with.

Each input has a file in the folder. A new run writes them, and a resumed or finished one is refused
if an input differs from its file.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import optax
from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.config import RunConfig, TrainConfig
from mixmatch_jax.data.dataset import Dataset, changes
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.own_backbones import REGISTERED
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.training.optimizer import transformation_digest
from mixmatch_jax.training.records import run_folder
from mixmatch_jax.training.records.own_code import code_digest
from mixmatch_jax.training.records.predictions import dev_accuracies
from mixmatch_jax.training.records.settings import as_json
from mixmatch_jax.weights.saved_model import (
    SavedModel,
    is_model_folder,
    load_config,
    write_description,
)

DATA = "data.json"


class InputRecord:
    """Compares inputs with a folder's files, and collects those that it lacks for `record`.

    Recording comes after every check, so a folder never gains the file of a changed input.
    """

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        self._unrecorded: dict[str, Any] = {}

    def check(
        self,
        file: str,
        describe: Callable[[], Any],
        differences: Callable[[Any, Any], Iterable[str]],
    ) -> None:
        """Refuses any `differences` between the file and the JSON value that `describe` gives."""
        with hosts.together():
            if hosts.is_primary() and (self.folder / file).exists():
                self.refuse(differences(folders.read_json(self.folder / file), describe()))
            elif hosts.is_primary():
                self._unrecorded[file] = describe()

    def check_equal(self, file: str, content: Any, change: str) -> None:
        """`change` describes a difference in the error, as in "the text has changed"."""
        self.check(file, lambda: content, lambda old, new: [change] if old != new else [])

    def check_data(self, dataset: Dataset) -> None:
        self.check(DATA, dataset.fingerprint, lambda old, new: _in_data(changes(old, new)))

    def check_dev_score(self, dataset: Dataset, precision: str) -> None:
        """Without a fingerprint of the data, the score of the run's model stands in for one."""
        lacks_data = hosts.on_any_host(not (self.folder / DATA).exists())
        if lacks_data and (scores := dev_accuracies(self.folder, dataset, precision)):
            self.refuse(_in_data(migrations.data_changes_by_score(*scores)))

    def check_start(self, config: RunConfig, model: SavedModel, blueprint: Blueprint) -> None:
        """Checks the starting model, and the user's own optimizer, method and backbone."""
        source = next((key for key in ("init_from", "from_bert") if getattr(config, key, "")), None)
        start = f"the model in {source}" if source else "the data's vocabulary"
        with hosts.together():
            if is_model_folder(self.folder):
                self.refuse(self._config_changes(model.config, start))
        fingerprint = {"fingerprint": model.fingerprint()}
        self.check_equal(run_folder.START, fingerprint, f"{start} has changed")
        if config.optimizer.transformation is not None:
            digest = transformation_digest(config.optimizer, blueprint)
            versions = [jax.__version__, optax.__version__]
            self._check_digest("optimizer.json", digest, versions, "optimizer.transformation")
        if isinstance(config, TrainConfig):
            self._check_code("method", str(config.method), config.chosen_method)
            backbone = model.config.architecture.backbone
            self._check_code("backbone", backbone, REGISTERED.get(backbone))

    def record(self, model: SavedModel | None = None) -> None:
        """Writes the missing files. The description of `model` makes the folder a model folder."""
        with hosts.together():
            # The data is checked first, but its file must not appear before the folder's others.
            for file in sorted(self._unrecorded, key=lambda file: file == DATA):
                if not (self.folder / file).exists():  # a study's other process may have written it
                    self._write(file, self._unrecorded[file])
            if model and hosts.is_primary() and not (self.folder / run_folder.RESULT).exists():
                write_description(model, self.folder)

    def refuse(self, found: Iterable[str]) -> None:
        listed = "; ".join(found)
        require(
            not listed,
            f"Since {self.folder} was begun, {listed}. Restore that, or choose a new --workdir.",
        )

    def _config_changes(self, new: Any, start: str) -> Iterator[str]:
        old, _ = load_config(self.folder, type(new))
        before, now = (as_json(dataclasses.asdict(each)) for each in (old, new))
        if any(before.get(name) != now.get(name) for name in ("architecture", "sizes")):
            yield f"the sizes of {start} have changed"
        if isinstance(new, ModelConfig):
            for first, last in zip(old.sources, new.sources, strict=False):
                if not first.record.matches(last.record):
                    yield f"the text tower has changed from {first.record} to {last.record}"
            if not (self.folder / DATA).exists():
                yield from _in_data(migrations.data_changes_by_model(old, new))

    def _check_code(self, kind: str, name: str, part: Any) -> None:
        if part is not None and (digest := code_digest(part)):
            file, python = f"{kind}_code.json", [sys.implementation.cache_tag]
            self._check_digest(file, digest, python, f"the code of the {kind} {name}")

    def _check_digest(self, file: str, digest: str, versions: list[str], subject: str) -> None:
        """A digest is recorded anew if the `versions` that it depends on differ."""

        def differences(old: Any, new: Any) -> Iterator[str]:
            if old.get("versions") != versions:
                self._write(file, new)
            elif old != new:
                yield f"{subject} has changed"

        self.check(file, lambda: {"versions": versions, "digest": digest}, differences)

    def _write(self, file: str, content: Any) -> None:
        try:
            folders.write_json(self.folder / file, content)
        except OSError:
            if not (self.folder / run_folder.RESULT).exists():  # a finished run may be read-only
                raise


def _in_data(found: Iterable[str]) -> list[str]:
    return [f"the data has changed: {listed}"] if (listed := ", ".join(found)) else []
