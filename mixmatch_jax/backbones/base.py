"""What training and prediction ask of a backbone."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from mixmatch_jax.data.batching.loaders import NO_AUGMENTATION, Augmentation, Loader
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.config import Architecture, BlockSpec, Compute, ModelConfig
from mixmatch_jax.weights.saved_model import SavedModel

Model = SavedModel[ModelConfig]

_LORA = frozenset({"model.lora_rank"})
SIZES = frozenset(f"model.{field.name}" for field in dataclasses.fields(Architecture)) - _LORA
TOWER_SIZES = frozenset({"model.fusion", "model.tuned_picture_layers", "model.tuned_text_layers"})
OPTIONAL_SETTINGS = SIZES | {
    *_LORA,
    *("from_bert", "new_projection", "rematerialize", "data.max_tokens", "replay_batch_size"),
    *("text_towers", "optimizer.tower_rate", "views.change_hue"),
}
"""The settings of a run that only some backbones read."""


class Start(NamedTuple):
    """What a run's config says about its starting model.

    Attributes:
        saved: the model in `init_from` or built around `from_bert`, which `name` names.
        text_towers: the sources to read, or None for those of `saved` or the default ones.
    """

    sizes: Architecture
    saved: Model | None = None
    name: str | None = None
    max_tokens: int | None = None
    new_projection: bool = False
    precision: str = "auto"
    text_towers: Sequence[str | BlockSpec] | None = None


class Backbone(abc.ABC):
    """A family of models.

    Attributes:
        learning_rate: the peak rate of a run that sets none, if not the paper's.
        can_grow: whether the `model.*` settings may add layers to the model in `init_from`.
    """

    learning_rate: float | None = None
    can_grow = False

    @abc.abstractmethod
    def settings(self, sizes: Architecture) -> frozenset[str]:
        """Those of `OPTIONAL_SETTINGS` that a model of these sizes reads."""

    @abc.abstractmethod
    def blueprint(self, config: ModelConfig, compute: Compute) -> Blueprint[Any]:
        """The structure of the `Model` that `config` describes."""

    @abc.abstractmethod
    def start(self, start: Start, data: Dataset, towers: Towers) -> Model:
        """The model that fine-tuning starts from. It holds only the weights that suit this data."""

    @abc.abstractmethod
    def weights_from_data(
        self, model: Model, data: Dataset, labeled: Sequence[Example], towers: Towers
    ) -> Weights:
        """Initial weights that are computed, not drawn. They depend on no label but `labeled`."""

    @abc.abstractmethod
    def inputs(
        self, model: Model, rows: Rows, towers: Towers, augmentation: Augmentation = NO_AUGMENTATION
    ) -> Loader:
        """The loader of these rows, for training and prediction alike."""

    @abc.abstractmethod
    def tokenizers(self, model: Model, towers: Towers, name: str) -> dict[str, Tokenizer]:
        """Those that the model reads sentences with, by name. `name` is that of its own."""

    def reads_text(self, config: ModelConfig) -> bool:
        return True

    def sentence_problem(self, model: Model, sentence: str) -> str | None:
        """Why the model cannot read a sentence, if it cannot."""
        return None

    def grows(self, saved: Architecture) -> bool:
        """Whether a run builds its model on this saved one, in place of taking that as it is."""
        return False

    def starts_trained(self, sizes: Architecture) -> bool:
        """Whether the initial weights predict well enough to compete for the best on dev."""
        return False
