"""The model that a run starts from: a saved one adapted to the data, or a new one."""

import dataclasses
import logging
from collections.abc import Callable, Iterable

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.config import (
    BERT_SIZES,
    PairedConfig,
    RunConfig,
    TrainConfig,
    small_architecture,
    unused_settings,
)
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.loaded_towers import LoadedTowers
from mixmatch_jax.data.tokenization import word_tokenizer
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.classifier import BACKBONES
from mixmatch_jax.models.config import (
    Architecture,
    Compute,
    DataShape,
    ModelConfig,
    require_same_features,
)
from mixmatch_jax.models.extractor import UNTRAINED
from mixmatch_jax.models.two_towers import TWO_TOWERS
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.settings import flat_settings
from mixmatch_jax.training.tower_start import StartingModel, adds_layers, starting_towers
from mixmatch_jax.weights.from_pytorch import LayersAroundBert, from_pytorch
from mixmatch_jax.weights.saved_model import SavedModel, load_model

logger = logging.getLogger(__name__)

_FEATURE_WEIGHTS = ("encoder/region_embedder/feature", "region_head/")


def starting_classifier(
    config: TrainConfig, dataset: Dataset, towers: LoadedTowers, run: epath.Path | None = None
) -> StartingModel:
    """The model that fine-tuning starts from. It holds only the weights that suit this data."""
    saved = _saved_start(config)
    if _backbone(config, saved) == TWO_TOWERS:
        model = starting_towers(config, saved, dataset, towers, run)
    else:
        sentences = [example.sentence for example in dataset.split("train")]
        model = _adapted(config, saved, dataset, lambda: word_tokenizer(sentences))
    with_columns = dataclasses.replace(model.config, columns=dataset.columns)
    return dataclasses.replace(model, config=with_columns)


def starting_model(
    config: PairedConfig, data: DataShape, new_tokenizer: Callable[[], Tokenizer]
) -> StartingModel:
    """The model that pre-training starts from, which must be an encoder of words and regions."""
    saved = _saved_start(config)
    require(
        _backbone(config, saved) in BACKBONES,
        f"The backbone {_backbone(config, saved)} cannot be pre-trained; "
        f"use {' or '.join(BACKBONES)}.",
    )
    return _adapted(config, saved, data, new_tokenizer)


def tokenizers_of(
    model: StartingModel, config: PairedConfig, towers: LoadedTowers
) -> dict[str, Tokenizer]:
    """Each tokenizer that the model reads sentences with, under a name for messages."""
    if model.config.architecture.backbone == TWO_TOWERS:
        return {tower.name: towers[tower].tokenizer for tower in model.config.text_towers}
    new = "a new vocabulary of the words that occur twice"
    return {config.init_from or config.from_bert or new: model.required_tokenizer()}


def _backbone(config: PairedConfig, saved: StartingModel | None) -> str:
    return (saved.config.architecture if saved else config.model).backbone


def _adapted(
    config: PairedConfig,
    saved: StartingModel | None,
    data: DataShape,
    new_tokenizer: Callable[[], Tokenizer],
) -> StartingModel:
    """A new model for the data, or the saved one without the weights that do not suit the data."""
    if saved is None:
        tokenizer = new_tokenizer()
        sizes = ModelConfig(
            config.model, tokenizer.get_vocab_size(), data.feature_size, data.task, data.extractor
        )
        return SavedModel(sizes, {}, tokenizer, config.data.max_tokens)

    dropped: tuple[str, ...] = ()
    if config.new_projection or saved.config.extractor == UNTRAINED:
        dropped += _FEATURE_WEIGHTS
    else:
        remedy = "set --config.new_projection to learn a projection for the data's features"
        require_same_features(saved.config, data, remedy)
    if not (saved.config.task and saved.config.task.head_fits(data.task)):
        require(
            _backbone(config, saved) in BACKBONES or has_head(saved),
            f"{config.init_from} was trained on other classes; name the backbone's last layers "
            "`head`, so that they can be reinitialised.",
        )
        dropped += ("head/",)
    return SavedModel(
        config=dataclasses.replace(
            saved.config, task=data.task, feature_size=data.feature_size, extractor=data.extractor
        ),
        weights=without(saved.weights, dropped),
        tokenizer=saved.required_tokenizer(),
        max_tokens=config.data.max_tokens,
    )


def has_head(model: StartingModel) -> bool:
    return any(name.startswith("head/") for name in model.weights)


def without(weights: Weights, prefixes: tuple[str, ...]) -> Weights:
    """The weights whose names begin with none of these prefixes."""
    return {name: array for name, array in weights.items() if not name.startswith(prefixes)}


def _saved_start(config: PairedConfig) -> StartingModel | None:
    """The model in `init_from`, or one built around `from_bert`, or None if neither is set."""
    sizes = config.model
    if config.init_from:
        saved = load_model(config.init_from)
        _require_settings_suit(config, saved)
        return saved
    if not config.from_bert:
        return None
    around = LayersAroundBert(
        layers=(sizes.language_layers, sizes.object_layers, sizes.cross_layers),
        backbone=sizes.backbone,
        co_attention=sizes.co_attention,
        box_embeddings=sizes.box_embeddings,
        region_encoder=sizes.region_encoder,
        neighbors=sizes.neighbors,
        across_images=sizes.across_images,
    )
    bert = from_pytorch(config.from_bert, around_bert=around)
    _require_sizes(config, bert, BERT_SIZES, defaults=[small_architecture(), Architecture()])
    return bert


def _require_settings_suit(config: PairedConfig, saved: StartingModel) -> None:
    """Refuses settings that the model in `init_from` would ignore or contradict."""
    actual = saved.config.architecture
    extended = adds_layers(config.model, actual)
    unused = unused_settings.with_model(config, config.model if extended else actual)
    # The settings under `model` are compared with the saved model's below.
    others = {name: why for name, why in unused.items() if not name.startswith("model.")}
    unused_settings.require_unset(config, others)
    if extended:
        if not config.begun:
            config.model.require_co_attention_has_effect()
        return
    if actual.backbone == config.model.backbone == TWO_TOWERS:
        _require_sizes(config, saved, unused_settings.used_fields(actual), defaults=[actual])
    else:
        _require_sizes(config, saved, flat_settings(actual), defaults=[small_architecture()])


def _require_sizes(
    config: PairedConfig, start: StartingModel, names: Iterable[str], defaults: list[Architecture]
) -> None:
    """Each size under `model` must equal the starting model's, or have been left at its default.

    A config file may have been written on top of any one of `defaults`.
    """
    asked, actual = flat_settings(config.model), flat_settings(start.config.architecture)
    differing = [name for name in names if asked[name] != actual[name]]

    def conflicts_given(default: Architecture) -> list[str]:
        return [
            f"model.{name} is {asked[name]}, not {actual[name]}"
            for name in differing
            if asked[name] != getattr(default, name) or f"model.{name}" in config.overridden
        ]

    conflicts = min(map(conflicts_given, defaults), key=len)
    require(
        not conflicts,
        f"The sizes under `model` are not those of {config.init_from or config.from_bert} "
        f"({'; '.join(conflicts)}); leave them unset.",
    )


def compute_of(config: RunConfig, model: SavedModel) -> Compute:
    dtype = compute_dtype(config.precision, model.config.architecture.width)
    return Compute(dtype, config.dropout, config.rematerialize)


def completed_weights(model: SavedModel, blueprint: Blueprint, seed: int) -> Weights:
    """The model's weights, with random ones added for those that it lacks.

    It empties `model.weights`, so that the host's copy is freed once they are on the devices.
    """
    missing = [name for name in blueprint.shapes if name not in model.weights]
    if not model.weights:
        logger.info("Starting from new weights, as init_from is unset.")
    elif missing:
        parts = {name.removeprefix("encoder/").split("/")[0] for name in missing}
        logger.info(f"Newly initialised: {', '.join(sorted(parts))}.")
    weights = blueprint.initial_weights(seed, model.weights)
    model.weights.clear()
    return weights
