"""The model that a run starts from: a saved one fitted to the task, or a new one."""

import dataclasses
import logging
from collections.abc import Callable

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.config import PairedConfig, RunConfig, small_architecture
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.config import Compute, DataShape, ModelConfig, require_same_features
from mixmatch_jax.models.extractor import UNTRAINED
from mixmatch_jax.runtime import hosts
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.training import run_folder
from mixmatch_jax.weights.from_pytorch import AroundBert, from_pytorch
from mixmatch_jax.weights.saved_model import SavedModel, load_model, write_description

logger = logging.getLogger(__name__)

_OF_THE_FEATURES = ("encoder/region_embedder/feature", "region_head/")


def starting_model(
    config: PairedConfig, data: DataShape, new_tokenizer: Callable[[], Tokenizer]
) -> SavedModel[ModelConfig]:
    """A model for this data, holding only those weights that carry over from its start."""
    saved = _saved_start(config)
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
        dropped += ("head/",)
    return SavedModel(
        config=dataclasses.replace(
            saved.config, task=data.task, feature_size=data.feature_size, extractor=data.extractor
        ),
        weights={
            name: array for name, array in saved.weights.items() if not name.startswith(dropped)
        },
        tokenizer=saved.required_tokenizer(),
        max_tokens=config.data.max_tokens,
    )


def _saved_start(config: PairedConfig) -> SavedModel[ModelConfig] | None:
    sizes = config.model
    if config.init_from:
        saved = load_model(config.init_from)
        require(
            config.from_bert or sizes in (small_architecture(), saved.config.architecture),
            f"The sizes under `model` are not those of {config.init_from}; leave them unset.",
        )
        return saved
    if not config.from_bert:
        return None
    around = AroundBert(
        layers=(sizes.language_layers, sizes.object_layers, sizes.cross_layers),
        backbone=sizes.backbone,
        co_attention=sizes.co_attention,
        box_embeddings=sizes.box_embeddings,
    )
    return from_pytorch(config.from_bert, around_bert=around)


def describe_run(model: SavedModel, folder: epath.Path) -> None:
    """Makes the run's folder a model folder, unless the run began from another model."""
    remedy = "the model in init_from, or the data's vocabulary, has changed; start a new run"
    run_folder.pin(folder / "start.json", {"fingerprint": model.fingerprint()}, remedy)
    if hosts.is_primary():
        write_description(model, folder)


def compute_of(config: RunConfig, model: SavedModel) -> Compute:
    dtype = compute_dtype(config.precision, model.config.architecture.width)
    return Compute(dtype, config.dropout, config.rematerialize)


def completed_weights(model: SavedModel, blueprint: Blueprint, seed: int) -> Weights:
    """Takes the model's weights out of it, to free the host's copy, and draws those it lacks."""
    missing = [name for name in blueprint.shapes if name not in model.weights]
    if not model.weights:
        logger.info("Starting from random weights, as init_from is unset.")
    elif missing:
        parts = {name.removeprefix("encoder/").split("/")[0] for name in missing}
        logger.info(f"Newly initialised: {', '.join(sorted(parts))}.")
    weights = blueprint.initial_weights(seed, model.weights)
    model.weights.clear()
    return weights
