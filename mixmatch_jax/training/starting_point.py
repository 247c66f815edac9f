"""The model that a run starts from: a saved one fitted to the task, or a new one."""

import dataclasses
import logging
from collections.abc import Callable

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.config import RunConfig, small_architecture
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.task import Task
from mixmatch_jax.training import hosts, run_folder
from mixmatch_jax.training.precision import compute_dtype
from mixmatch_jax.weights.saved_model import SavedModel, load_model, write_description

logger = logging.getLogger(__name__)


def starting_model(
    config: RunConfig, task: Task, feature_size: int, new_tokenizer: Callable[[], Tokenizer]
) -> SavedModel:
    """A model for this task, holding only those weights that carry over from `init_from`."""
    if not config.init_from:
        tokenizer = new_tokenizer()
        sizes = ModelConfig(config.model, tokenizer.get_vocab_size(), feature_size, task)
        return SavedModel(sizes, {}, tokenizer, config.data.max_tokens)

    saved = load_model(config.init_from)
    require_same_features(saved.config, feature_size)
    require(
        config.model in (small_architecture(), saved.config.architecture),
        f"The sizes under `model` are not those of {config.init_from}; leave them unset.",
    )
    keeps_head = saved.config.task is not None and saved.config.task.answers(task)
    return SavedModel(
        config=dataclasses.replace(saved.config, task=task),
        weights={
            name: array
            for name, array in saved.weights.items()
            if keeps_head or not name.startswith("head/")
        },
        tokenizer=saved.required_tokenizer(),
        max_tokens=config.data.max_tokens,
    )


def describe_run(model: SavedModel, folder: epath.Path) -> None:
    """Makes the run's folder a model folder, unless the run began from another model."""
    remedy = "the model in init_from, or the data's vocabulary, has changed; start a new run"
    run_folder.pin(folder / "start.json", {"fingerprint": model.fingerprint()}, remedy)
    if hosts.is_primary():
        write_description(model, folder)


def require_same_features(model: ModelConfig, feature_size: int) -> None:
    require(
        model.feature_size == feature_size,
        f"The model reads {model.feature_size} features per region and the data has "
        f"{feature_size}; use a model that was made for this data's features.",
    )


def compute_of(config: RunConfig, model: SavedModel) -> Compute:
    dtype = compute_dtype(config.precision, model.config.architecture.width)
    return Compute(dtype, config.dropout, config.rematerialize)


def completed_weights(model: SavedModel, blueprint: Blueprint, seed: int) -> Weights:
    """Takes the model's weights out of it, to free the host's copy, and draws those it lacks."""
    missing = [name for name in blueprint.shapes if name not in model.weights]
    if not model.weights:
        logger.info("Starting from random weights, as init_from is unset.")
    elif missing:
        logger.info(f"Newly initialised: {', '.join(sorted({n.split('/')[0] for n in missing}))}.")
    weights = blueprint.initial_weights(seed, model.weights)
    model.weights.clear()
    return weights
