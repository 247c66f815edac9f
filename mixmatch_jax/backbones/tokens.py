"""The backbones that read token ids and regions: LXMERT, the single stream, and a user's own."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tokenizers import Tokenizer

from mixmatch_jax.backbones.base import SIZES, TOWER_SIZES, Backbone, Model, Start
from mixmatch_jax.data.batching.loaders import NO_AUGMENTATION, Augmentation, TokenLoader
from mixmatch_jax.data.batching.tokenization import word_tokenizer
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Weights, has_head, without
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import (
    Architecture,
    Compute,
    DataShape,
    ModelConfig,
    require_same_features,
)
from mixmatch_jax.models.extractor import UNTRAINED
from mixmatch_jax.models.own_backbones import CustomBlueprint
from mixmatch_jax.task import SINGLE
from mixmatch_jax.weights.saved_model import SavedModel

_FEATURE_WEIGHTS = ("encoder/region_embedder/feature", "region_head/")


class _TokenBackbone(Backbone):
    def settings(self, sizes: Architecture) -> frozenset[str]:
        return SIZES - TOWER_SIZES | {"data.max_tokens", "replay_batch_size"}

    def start(self, start: Start, data: Dataset, towers: Towers) -> Model:
        sentences = [example.sentence for example in data.split("train")]
        return self.adapted(start, data, lambda: word_tokenizer(sentences))

    def adapted(
        self, start: Start, data: DataShape, new_tokenizer: Callable[[], Tokenizer]
    ) -> Model:
        """A new model for the data, or the saved one without the weights that do not suit it."""
        shape: dict[str, Any] = {
            "feature_size": data.feature_size,
            "task": data.task,
            "extractor": data.extractor,
        }
        if (saved := start.saved) is None:
            tokenizer = new_tokenizer()
            config = ModelConfig(start.sizes, tokenizer.get_vocab_size(), **shape)
            return SavedModel(config, {}, tokenizer, start.max_tokens)
        dropped: tuple[str, ...] = ()
        if start.new_projection or saved.config.extractor == UNTRAINED:
            dropped += _FEATURE_WEIGHTS
        else:
            remedy = "set --config.new_projection to learn a projection for the data's features"
            require_same_features(saved.config, data, remedy)
        if not (saved.config.task and saved.config.task.head_fits(data.task)):
            require(
                has_head(saved.weights) or not saved.config.task,
                f"{start.name} was trained on other classes; name the backbone's last layers "
                "`head`, so that they can be reinitialised.",
            )
            dropped += ("head/",)
        config = dataclasses.replace(saved.config, **shape)
        weights = without(saved.weights, dropped)
        return SavedModel(config, weights, saved.required_tokenizer(), start.max_tokens)

    def weights_from_data(
        self, model: Model, data: Dataset, labeled: Sequence[Example], towers: Towers
    ) -> Weights:
        """Thousands of sigmoids would be slow to learn how common each class is."""
        if data.task.kind == SINGLE:
            return {}
        return {"head/output/bias": data.task.prior_logits([each.label for each in labeled])}

    def inputs(
        self, model: Model, rows: Rows, towers: Towers, augmentation: Augmentation = NO_AUGMENTATION
    ) -> TokenLoader:
        positions = model.config.architecture.max_positions
        tokenizer = model.required_tokenizer()
        return TokenLoader(rows, tokenizer, model.max_tokens, positions, augmentation)

    def tokenizers(self, model: Model, towers: Towers, name: str) -> dict[str, Tokenizer]:
        return {name: model.required_tokenizer()}

    def sentence_problem(self, model: Model, sentence: str) -> str | None:
        limit = model.config.architecture.max_positions
        length = len(model.required_tokenizer().encode(sentence))
        if min(length, model.max_tokens or length) <= limit:
            return None
        return f"the model reads at most {limit} tokens; shorten the sentence, or set max_tokens"


class EncoderBackbone(_TokenBackbone):
    """LXMERT or the single stream, which can also be pre-trained."""

    def settings(self, sizes: Architecture) -> frozenset[str]:
        return super().settings(sizes) | {"from_bert", "new_projection", "rematerialize"}

    def blueprint(self, config: ModelConfig, compute: Compute) -> Blueprint[Any]:
        return EncoderClassifier.blueprint(config, compute)


class OwnBackbone(_TokenBackbone):
    """One that a user has registered."""

    def blueprint(self, config: ModelConfig, compute: Compute) -> Blueprint[Any]:
        return CustomBlueprint(config, compute)
