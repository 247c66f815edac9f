"""Reads and writes model folders. `convert` and `fit` write one, and a run's folder is one too."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

import numpy as np
import safetensors.numpy
from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax import migrations
from mixmatch_jax.digests import checksum
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.config import FamilyConfig, ModelConfig
from mixmatch_jax.runtime import folders, staging
from mixmatch_jax.weights.checkpoints import Checkpoints

WEIGHTS_FOLDER = "weights"
_MANIFEST = "model.json"
_TOKENIZER = "tokenizer.json"
# What `fit` found, and hashes of the rows whose labels trained a model from `fit` or from a run.
FIT_RECORD = "fit.json"
LABELED_ROWS = "labeled_rows.json"
SEEN_LABELS = "seen_labels.json"  # a run's name for the same
REPORT = "report.html"
REVIEW = "review.safetensors"
TOWERS = "towers"
"""The folder in which a standalone model keeps its towers. Their records then begin `OWN`."""
OWN = f"./{TOWERS}/"


Config = TypeVar("Config", bound=FamilyConfig)
Content = TypeVar("Content")


@dataclasses.dataclass(frozen=True)
class SavedModel(Generic[Config]):
    """The content of a model folder.

    `max_tokens` is the length at which training truncated sentences, so that evaluation can too.
    `records` has the content of any `FIT_RECORD`, `LABELED_ROWS`, `SEEN_LABELS` and `REVIEW`, by
    file name.
    """

    config: Config
    weights: Weights
    tokenizer: Tokenizer | None
    max_tokens: int | None = None
    records: dict[str, Any] = dataclasses.field(default_factory=dict)

    def fingerprint(self) -> int:
        """A checksum of the weights and the vocabulary, to notice that a model has changed."""
        vocabulary = sorted(self.tokenizer.get_vocab().items()) if self.tokenizer else []
        value = checksum(json.dumps(vocabulary))
        for name in sorted(self.weights):
            value = checksum(np.ascontiguousarray(self.weights[name]).data, after=value)
        return value

    def required_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise UserError("The model has no tokenizer; convert it again with --tokenizer.")
        return self.tokenizer


def write_description(model: SavedModel, folder: epath.Path) -> None:
    """Writes model.json and the tokenizer, which is everything but the weights."""
    if model.tokenizer:
        folders.write_text(folder / _TOKENIZER, model.tokenizer.to_str())
    manifest = {
        "family": model.config.family,
        **dataclasses.asdict(model.config),
        "max_tokens": model.max_tokens,
    }
    folders.write_json(folder / _MANIFEST, migrations.header("model") | manifest)


def write_model(model: SavedModel, folder: epath.Path) -> None:
    """Writes a whole model into an empty folder, such as `staging.new_folder` yields."""
    with Checkpoints(folder / WEIGHTS_FOLDER, keep=1) as checkpoints:
        checkpoints.save(0, model.weights)
    for name, record in model.records.items():
        if name == REVIEW:
            (folder / name).write_bytes(safetensors.numpy.save(dict(record)))
        else:
            folders.write_json(folder / name, record, indent=2 if name == FIT_RECORD else None)
    write_description(model, folder)


def save_model(model: SavedModel, path: epath.PathLike) -> None:
    """Writes a new model folder at `path`, completely or not at all."""
    with staging.new_folder(path) as folder:
        write_model(model, folder)


def read_tokenizer_file(path: epath.Path) -> Tokenizer:
    try:
        return Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); restore it or make it again.") from error


def is_model_folder(folder: epath.Path) -> bool:
    return (folder / _MANIFEST).exists()


def is_standalone(folder: epath.Path) -> bool:
    """Whether `TOWERS` is the model's own, and not a folder that a user has put beside it."""
    return is_model_folder(folder) and f'"name": "{OWN}' in (folder / _MANIFEST).read_text()


def load_config(folder: epath.Path, kind: type[Config]) -> tuple[Config, int | None]:
    """A model folder's config and token limit, without its weights."""
    manifest = folders.read_manifest(folder / _MANIFEST, "model")
    family, max_tokens = manifest.pop("family"), manifest.pop("max_tokens")
    require(family == kind.family, f"{folder} holds {family}; name {kind.family} here.")
    config = kind.from_json(manifest)
    if isinstance(config, ModelConfig):
        own = [each for each in config.towers if each.name.startswith(OWN)]
        config = config.moved({each: str(folder / each.name) for each in own})  # type: ignore[assignment]
    return config, max_tokens


def version_of(folder: epath.Path) -> object:
    """A value that changes when `fit` replaces the model, or when a run saves better weights."""
    try:
        return folders.stamp(folder / _MANIFEST), staging.leaves([folder / WEIGHTS_FOLDER], folder)
    except FileNotFoundError:  # they are being deleted, so this equals no other version
        return object()


@overload
def load_model(path: epath.PathLike) -> SavedModel[ModelConfig]: ...
@overload
def load_model(path: epath.PathLike, kind: type[Config]) -> SavedModel[Config]: ...
def load_model(path: epath.PathLike, kind: type[FamilyConfig] = ModelConfig) -> SavedModel:
    """Loads a model folder whose config is of this `kind`. A run gives its best weights on dev."""
    folder = folders.as_path(path)
    return from_one_version(folder, lambda: _read_model(folder, kind))


def from_one_version(folder: epath.Path, read: Callable[[], Content]) -> Content:
    """Calls `read` on a model folder, and again if another process changed the folder meanwhile.

    `fit` replaces every file, the manifest included. A run only adds better weights and deletes the
    old ones, which can make a read fail but cannot mix it. No lock is taken, so a reader needs no
    permission to write, and never holds a writer up.
    """

    def manifest() -> object:
        staging.require_finished(folder)
        return folders.stamp(folder / _MANIFEST)

    while True:
        # A move that overlaps the read then lies wholly between this stamp and the last.
        before, files = folders.stamp(folder / _MANIFEST), version_of(folder)
        staging.require_finished(folder)
        try:
            content = read()
        except Exception:
            if manifest() == before and version_of(folder) == files:
                raise
        else:
            if manifest() == before:
                return content


def _read_model(folder: epath.Path, kind: type[Config]) -> SavedModel[Config]:
    require(
        is_model_folder(folder),
        f"{folder} is not a model; name a folder that `fit`, `train` or `convert` has written.",
    )
    config, max_tokens = load_config(folder, kind)
    with Checkpoints(folder / WEIGHTS_FOLDER) as checkpoints:
        require(
            checkpoints.steps,
            f"{folder} has no weights yet; let its run continue until its first evaluation.",
        )
        weights = checkpoints.load(checkpoints.steps[-1])
    tokenizer = read_tokenizer_file(folder / _TOKENIZER) if (folder / _TOKENIZER).exists() else None
    paths = [folder / name for name in (FIT_RECORD, LABELED_ROWS, SEEN_LABELS)]
    records = {path.name: folders.read_json(path) for path in paths if path.exists()}
    if (path := folder / REVIEW).exists():
        try:
            records[REVIEW] = safetensors.numpy.load(path.read_bytes())
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}); restore it or fit again.") from error
    return SavedModel(config, weights, tokenizer, max_tokens, records)
