"""The model that a run starts from: a saved one fitted to the task, or a new one."""

import dataclasses
import logging
from collections.abc import Callable, Iterable

from tokenizers import Tokenizer

from mixmatch_jax.config import (
    BERT_SIZES,
    TWO_TOWER_SIZES,
    PairedConfig,
    RunConfig,
    TrainConfig,
    flat_settings,
    small_architecture,
)
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.encoders import DEFAULT_TEXT_TOWERS
from mixmatch_jax.data.sentence_vectors import TextTowers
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
from mixmatch_jax.models.two_towers import TWO_TOWERS, block_widths
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.weights.from_pytorch import AroundBert, from_pytorch
from mixmatch_jax.weights.saved_model import SavedModel, load_model

logger = logging.getLogger(__name__)

_OF_THE_FEATURES = ("encoder/region_embedder/feature", "region_head/")

Start = SavedModel[ModelConfig]


def starting_classifier(config: TrainConfig, dataset: Dataset, towers: TextTowers) -> Start:
    """A model of any backbone for this data, with only the weights that carry over to it."""
    saved = _saved_start(config)
    if _backbone(config, saved) == TWO_TOWERS:
        model = _two_towers(config, saved, dataset, towers)
    else:
        sentences = [example.sentence for example in dataset.split("train")]
        model = _fitted(config, saved, dataset, lambda: word_tokenizer(sentences))
    sizes = dataclasses.replace(model.config, columns=dataset.columns)
    return dataclasses.replace(model, config=sizes)


def starting_model(
    config: PairedConfig, data: DataShape, new_tokenizer: Callable[[], Tokenizer]
) -> Start:
    """The same for pre-training, which needs an encoder of words and regions."""
    saved = _saved_start(config)
    require(
        _backbone(config, saved) in BACKBONES,
        f"The backbone {_backbone(config, saved)} cannot be pre-trained; "
        f"use {' or '.join(BACKBONES)}.",
    )
    return _fitted(config, saved, data, new_tokenizer)


def tokenizers_of(model: Start, config: PairedConfig, towers: TextTowers) -> dict[str, Tokenizer]:
    """Each tokenizer that the model reads sentences with, under a name for messages."""
    if model.tokenizer is None:
        return {tower.name: towers[tower].tokenizer for tower in model.config.text_towers}
    own = "a new vocabulary of the words that occur twice"
    return {config.init_from or config.from_bert or own: model.tokenizer}


def _backbone(config: PairedConfig, saved: Start | None) -> str:
    return (saved.config.architecture if saved else config.model).backbone


def _fitted(
    config: PairedConfig,
    saved: Start | None,
    data: DataShape,
    new_tokenizer: Callable[[], Tokenizer],
) -> Start:
    if saved is None:
        tokenizer = new_tokenizer()
        sizes = ModelConfig(
            config.model, tokenizer.get_vocab_size(), data.feature_size, data.task, data.extractor
        )
        return SavedModel(sizes, {}, tokenizer, config.data.max_tokens)

    dropped: tuple[str, ...] = ()
    if config.new_projection or saved.config.extractor == UNTRAINED:
        dropped += _OF_THE_FEATURES
    else:
        require_same_features(saved.config, data, "set --config.new_projection to learn these anew")
    if not (saved.config.task and saved.config.task.answers(data.task)):
        require(
            _backbone(config, saved) in BACKBONES or has_head(saved),
            f"{config.init_from} was trained on other classes; name the backbone's last layers "
            "`head`, so that they can be drawn anew.",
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


def has_head(model: Start) -> bool:
    return any(name.startswith("head/") for name in model.weights)


def without(weights: Weights, prefixes: tuple[str, ...]) -> Weights:
    return {name: array for name, array in weights.items() if not name.startswith(prefixes)}


def _two_towers(
    config: TrainConfig, saved: Start | None, dataset: Dataset, towers: TextTowers
) -> Start:
    require(config.precision != "bfloat16", "Two towers train in float32; leave precision unset.")
    has_text = any(example.sentence for example in dataset.split("train"))
    if config.text_towers is None:
        sources = saved.config.text_towers if saved else DEFAULT_TEXT_TOWERS * has_text
        encoders = [towers[source] for source in sources]
    else:
        encoders = [towers[name.strip()] for name in config.text_towers.split(",") if name.strip()]
        require(has_text or not encoders, f"{dataset.name} has no text; leave text_towers unset.")
    sizes = ModelConfig(
        architecture=saved.config.architecture if saved else config.model,
        vocab_size=0,
        feature_size=dataset.feature_size,
        task=dataset.task,
        extractor=dataset.extractor,
        text_towers=tuple(encoder.extractor for encoder in encoders),
        text_widths=tuple(encoder.width for encoder in encoders),
    )
    require(block_widths(sizes), f"{dataset.name} has no pictures, so name some text_towers.")
    if saved is None:
        return SavedModel(sizes, {}, None)

    require_same_features(saved.config, dataset, "prepare the data with the model's --extractor")
    old, new = saved.config.text_towers, sizes.text_towers
    require(
        len(old) == len(new) and all(a.matches(b) for a, b in zip(old, new, strict=True)),
        f"text_towers are not those of {config.init_from}; leave them unset.",
    )
    assert saved.config.task
    require(
        block_widths(saved.config) == block_widths(sizes),
        f"{config.init_from} reads other pictures ({saved.config.task}) than the data has "
        f"({dataset.task}); leave init_from unset.",
    )
    keeps_head = saved.config.task.classes == dataset.task.classes
    return SavedModel(sizes, without(saved.weights, () if keeps_head else ("head/",)), None)


def _saved_start(config: PairedConfig) -> Start | None:
    sizes = config.model
    if config.init_from:
        return _initial_model(config, load_model(config.init_from))
    if not config.from_bert:
        return None
    around = AroundBert(
        layers=(sizes.language_layers, sizes.object_layers, sizes.cross_layers),
        backbone=sizes.backbone,
        co_attention=sizes.co_attention,
        box_embeddings=sizes.box_embeddings,
    )
    bert = from_pytorch(config.from_bert, around_bert=around)
    _require_sizes(config, bert, BERT_SIZES, defaults=[small_architecture(), Architecture()])
    return bert


def _initial_model(config: PairedConfig, saved: Start) -> Start:
    own = saved.config.architecture
    unused = config.unused_by(own.backbone)
    config.require_effect({name: unused[name] for name in unused if not name.startswith("model.")})
    both_two_towers = own.backbone == config.model.backbone == TWO_TOWERS
    if both_two_towers and not own.cross_layers:  # new adapters start as the identity
        grown = dataclasses.replace(saved.config, architecture=config.model)
        return dataclasses.replace(saved, config=grown)
    names = TWO_TOWER_SIZES if both_two_towers else flat_settings(own)
    _require_sizes(
        config, saved, names, defaults=[own if both_two_towers else small_architecture()]
    )
    return saved


def _require_sizes(
    config: PairedConfig, start: Start, names: Iterable[str], defaults: list[Architecture]
) -> None:
    """Each size under `model` must be the start's own, or have been left at its default."""
    asked, own = flat_settings(config.model), flat_settings(start.config.architecture)
    differing = [name for name in names if asked[name] != own[name]]

    def set_despite(default: Architecture) -> list[str]:
        return [
            f"model.{name} is {asked[name]}, not {own[name]}"
            for name in differing
            if asked[name] != getattr(default, name) or f"model.{name}" in config.overridden
        ]

    conflicts = min(map(set_despite, defaults), key=len)
    require(
        not conflicts,
        f"The sizes under `model` are not those of {config.init_from or config.from_bert} "
        f"({'; '.join(conflicts)}); leave them unset.",
    )


def compute_of(config: RunConfig, model: SavedModel) -> Compute:
    dtype = compute_dtype(config.precision, model.config.architecture.width)
    return Compute(dtype, config.dropout, config.rematerialize)


def completed_weights(model: SavedModel, blueprint: Blueprint, seed: int) -> Weights:
    """Takes the model's weights out of it, to free the host's copy, and draws those it lacks."""
    missing = [name for name in blueprint.shapes if name not in model.weights]
    if not model.weights:
        logger.info("Starting from new weights, as init_from is unset.")
    elif missing:
        parts = {name.removeprefix("encoder/").split("/")[0] for name in missing}
        logger.info(f"Newly initialised: {', '.join(sorted(parts))}.")
    weights = blueprint.initial_weights(seed, model.weights)
    model.weights.clear()
    return weights
