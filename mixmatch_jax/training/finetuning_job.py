"""Assembling what the loop needs to fine-tune a classifier: its step, batches and evaluation."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.config import DEFAULT_STEPS, TrainConfig, ViewsConfig
from mixmatch_jax.data.batching.batches import Sampler, TrainingBatches
from mixmatch_jax.data.batching.label_split import LabelSplit
from mixmatch_jax.data.batching.loaders import NO_AUGMENTATION, Augmentation, Indices, Loader
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.datasets import CountingGenerator
from mixmatch_jax.errors import require
from mixmatch_jax.inference.predictor import Predictor, loader_for
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.scores.metrics import score
from mixmatch_jax.task import SINGLE
from mixmatch_jax.training.inspection import report_word_dropout
from mixmatch_jax.training.loop import Batches, Job
from mixmatch_jax.training.metrics_log import GuessScorer, withheld_labels
from mixmatch_jax.training.saving import Scores
from mixmatch_jax.training.starting_point import completed_weights, compute_of
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.saved_model import SavedModel

logger = logging.getLogger(__name__)

_WORD_DROPOUT = 0.1


def finetuning_job(
    config: TrainConfig,
    model: SavedModel,
    dataset: Dataset,
    split: LabelSplit,
    towers: Towers | None = None,
    *,
    guessed: Sequence[Example] = (),
    anchor: Float[np.ndarray, "unlabeled classes"] | None = None,
) -> Job:
    """The `Job` for one round of fine-tuning, starting from `model`.

    Args:
        guessed: examples with guessed labels. They are trained on as if labelled, but do not
            affect the initial weights.
        anchor: a labelled-only model's logits for the unlabelled examples.
    """
    task, method, towers = dataset.task, config.chosen_method, towers or Towers()
    labels, backbone = [example.label for example in split.labeled], backbone_of(model.config)

    def initial_weights() -> Weights:
        for name, array in backbone.weights_from_data(
            model, dataset, split.labeled, towers
        ).items():
            if name in blueprint.shapes:
                model.weights.setdefault(name, array)
        return completed_weights(model, blueprint, config.seed)

    sharding = Sharding(shard_state=config.shard_state)
    blueprint = backbone.blueprint(model.config, compute_of(config, model))
    labeled = [*split.labeled, *guessed]
    batches = _batches(config, model, dataset, split._replace(labeled=labeled), towers, anchor)
    sizes = {
        "batch_size": config.batch_size,
        "unlabeled_batch_size": batches.unlabeled.batch_size if batches.unlabeled else 0,
        "replay_batch_size": config.replay_batch_size,
    }
    for name, size in sizes.items():
        sharding.require_divisible(name, size, config.optimizer.microbatches)
    optimizer = dataclasses.replace(config.optimizer, average_decay=config.average_decay)
    if optimizer.learning_rate is None:
        optimizer.learning_rate = backbone.learning_rate
    learner = Learner(
        blueprint=blueprint,
        objective=method,
        optimizer=optimizer,
        steps=steps_of(config, len(labeled)),
        width=model.config.architecture.width,
        num_classes=len(task.classes),
        seed=config.seed,
        method_state=method.init_for(
            task.class_frequencies(labels), len(split.unlabeled or split.labeled)
        ),
    )
    score_guesses = None
    if batches.unlabeled and split.unlabeled:
        score_guesses = GuessScorer(batches.unlabeled, withheld_labels(dataset, split.unlabeled))
    return Job(
        learner=learner,
        sharding=sharding,
        initial_weights=initial_weights,
        batches=_with_replay(batches, config, model, dataset),
        examples_per_step=sum(sizes.values()),
        evaluate=_dev_scorer(model, dataset, towers, Predictor(blueprint, sharding, task)),
        score_guesses=score_guesses,
        evaluate_initial_weights=backbone.starts_trained(model.config.architecture),
    )


def steps_of(config: TrainConfig, num_labeled: int) -> int:
    if config.epochs and not config.steps:
        return max(1, int(config.epochs * num_labeled / config.batch_size))
    return config.steps or DEFAULT_STEPS


def _augmentation(views: ViewsConfig, model: SavedModel, dataset: Dataset) -> Augmentation:
    if not views.enabled:
        return NO_AUGMENTATION
    pictures = bool(dataset.views.count or model.config.tuned_picture)
    default = _WORD_DROPOUT if pictures else 0.0
    word_dropout = default if views.word_dropout is None else views.word_dropout
    return Augmentation(pictures, views.change_hue, word_dropout)


def _batches(
    config: TrainConfig,
    model: SavedModel,
    dataset: Dataset,
    split: LabelSplit,
    towers: Towers,
    anchor: Float[np.ndarray, "unlabeled classes"] | None,
) -> TrainingBatches:
    method, augmentation = config.chosen_method, _augmentation(config.views, model, dataset)
    require(
        augmentation or not getattr(method, "strong_views", False),
        f"{config.method} has strong_views on, and the run has no views; prepare the data with "
        "--views, or set views.word_dropout.",
    )
    if augmentation.word_dropout and any("_strong" in view for view in method.view_names):
        report_word_dropout(dataset)

    def loader(examples: Sequence[Example], kind: str, name: str) -> Loader:
        needed = augmentation
        if not any(view.startswith(f"{kind}_strong") for view in method.view_names):
            # Only strong views drop words, so those sentences need not be encoded.
            needed = dataclasses.replace(augmentation, word_dropout=0.0)
        return loader_for(model, examples, dataset, name, towers, needed)

    def labels(rows: Indices) -> np.ndarray:
        return dataset.task.targets([split.labeled[row].label for row in rows])

    labeled = Sampler(
        loader(split.labeled, "labeled", "labelled"), config.batch_size, (config.seed, 0)
    )
    batches = TrainingBatches(
        labeled, labels, view_names=method.view_names if augmentation else None
    )
    if not method.uses_unlabeled:
        return batches

    if not split.unlabeled:
        logger.warning("Every example has its label, so the same ones also serve as unlabelled.")
    examples = split.unlabeled or split.labeled
    groups = [example.statement for example in examples] if method.uses_groups else None
    require(
        groups is None or len(set(groups)) < len(groups),
        f"{config.method} needs examples that share a sentence, and none do; use another method.",
    )
    size = config.unlabeled_batch_size or config.batch_size
    unlabeled = Sampler(loader(examples, "unlabeled", "unlabelled"), size, (config.seed, 1), groups)
    return dataclasses.replace(
        batches, unlabeled=unlabeled, anchor=anchor, with_rows=method.uses_rows
    )


def _with_replay(
    batches: TrainingBatches, config: TrainConfig, model: SavedModel, dataset: Dataset
) -> Batches:
    if not config.replay_batch_size:
        return batches
    require(
        dataset.task.kind == SINGLE and batches.view_names is None,
        "Replay needs a task with one label per row and a run without views; set "
        "replay_batch_size to 0.",
    )
    generator = CountingGenerator(config.replay_grammar, config.seed)
    return generator.replayed(
        batches, dataset, model.required_tokenizer(), config.replay_batch_size
    )


def _dev_scorer(
    model: SavedModel, dataset: Dataset, towers: Towers, predictor: Predictor
) -> Callable[[Weights], Scores] | None:
    examples = dataset.labeled("dev")
    if not examples:
        logger.warning(
            "There is no labelled dev split, so the run has no score, and keeps its last weights."
        )
        return None
    loader = loader_for(model, examples, dataset, "dev", towers)

    def score_dev(weights: Weights) -> Scores:
        decisions = dataset.task.decide(predictor.outputs(weights, loader).probabilities)
        return score(examples, decisions, dataset.task)

    return score_dev
