"""The model that a run starts from: a saved one adapted to the data, or a new one."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.backbones.base import Model, Start
from mixmatch_jax.backbones.tokens import EncoderBackbone
from mixmatch_jax.config import BERT_SIZES, PairedConfig, RunConfig, TrainConfig
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.config import (
    ENCODERS,
    WHOLE_TOWER,
    Architecture,
    BlockSpec,
    Compute,
    DataShape,
    ModelConfig,
    small_architecture,
)
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.settings import flat_settings
from mixmatch_jax.weights.from_pytorch import LayersAroundBert, from_pytorch
from mixmatch_jax.weights.saved_model import SavedModel, is_model_folder, load_config, load_model

logger = logging.getLogger(__name__)


def starting_classifier(
    config: TrainConfig, dataset: Dataset, towers: Towers, run: epath.Path | None = None
) -> Model:
    """The model that fine-tuning starts from. It holds only the weights that suit this data.

    If the run in the folder `run` has begun, it keeps the text towers that it began with.
    """
    start = _start(config)._replace(text_towers=_text_towers(config, towers, run))
    model = backbone_of(start.sizes).start(start, dataset, towers)
    with_columns = dataclasses.replace(model.config, columns=dataset.columns)
    return dataclasses.replace(model, config=with_columns)


def starting_model(
    config: PairedConfig, data: DataShape, new_tokenizer: Callable[[], Tokenizer]
) -> Model:
    """The model that pre-training starts from, which must be an encoder of words and regions."""
    start = _start(config)
    if not isinstance(backbone := backbone_of(start.sizes), EncoderBackbone):
        raise UserError(
            f"The backbone {start.sizes.backbone} cannot be pre-trained; "
            f"use {' or '.join(ENCODERS)}."
        )
    return backbone.adapted(start, data, new_tokenizer)


def _start(config: PairedConfig) -> Start:
    saved, sizes = _saved_start(config), config.model
    if saved and not backbone_of(sizes).grows(saved.config.architecture):
        sizes = saved.config.architecture
    name, max_tokens = config.init_from or config.from_bert, config.data.max_tokens
    return Start(sizes, saved, name, max_tokens, config.new_projection, config.precision)


def _text_towers(
    config: TrainConfig, towers: Towers, run: epath.Path | None
) -> Sequence[str | BlockSpec] | None:
    if run and is_model_folder(run):
        with contextlib.suppress(UserError):  # the check of the run's identity says what changed
            if begun_with := towers.named(load_config(run, ModelConfig)[0].sources):
                return [source.spec for source in begun_with]
    if config.text_towers is None:
        return None
    return list(filter(None, map(str.strip, config.text_towers.split(","))))


def _saved_start(config: PairedConfig) -> Model | None:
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


def _require_settings_suit(config: PairedConfig, saved: Model) -> None:
    """Refuses settings that the model in `init_from` would ignore or contradict."""
    actual = saved.config.architecture
    backbone, grows = backbone_of(actual), backbone_of(config.model).grows(actual)
    unused = config.unused_by(config.model if grows else actual)
    # The settings under `model` are compared with the saved model's below.
    others = {name: why for name, why in unused.items() if not name.startswith("model.")}
    config.require_unset(others)
    if grows:
        return
    names, defaults = list(flat_settings(actual)), [small_architecture()]
    if backbone.can_grow and config.model.backbone == actual.backbone:
        names, defaults = [n for n in names if f"model.{n}" in backbone.settings(actual)], []
    _require_sizes(config, saved, names, defaults)


def _require_sizes(
    config: PairedConfig, start: Model, names: Iterable[str], defaults: list[Architecture]
) -> None:
    """Each of these sizes must be the starting model's, or have been left at one of `defaults`."""
    asked, actual = flat_settings(config.model), flat_settings(start.config.architecture)
    if (whole := start.config.tuned_cross) and asked["cross_layers"] == WHOLE_TOWER:
        asked["cross_layers"] = whole["num_layers"]
    conflicts = [
        f"model.{name} is {asked[name]}, not {actual[name]}"
        for name in names
        if asked[name] != actual[name]
        if f"model.{name}" in config.overridden
        or all(asked[name] != getattr(default, name) for default in defaults)
    ]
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
