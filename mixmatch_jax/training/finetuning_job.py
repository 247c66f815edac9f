"""Putting together what the loop needs for one round of fine-tuning."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import numpy as np

from mixmatch_jax import sources
from mixmatch_jax.config import DEFAULT_STEPS, OptimizerConfig, TrainConfig
from mixmatch_jax.data.batches import AnyPool, Sampler, TrainingBatches, VectorPool
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.label_split import LabelSplit
from mixmatch_jax.data.sentence_vectors import TextTowers
from mixmatch_jax.errors import require
from mixmatch_jax.inference.batched import Predictor, pool_for
from mixmatch_jax.inference.scoring import score
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.classifier import classifier_blueprint
from mixmatch_jax.models.two_towers import CENTER, TWO_TOWERS, block_widths, center_of
from mixmatch_jax.runtime.mesh import Layout
from mixmatch_jax.training.best_weights import Scores
from mixmatch_jax.training.diagnostics import GuessJudge, withheld_labels
from mixmatch_jax.training.loop import Job
from mixmatch_jax.training.starting_point import completed_weights, compute_of
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.saved_model import SavedModel

logger = logging.getLogger(__name__)

_TWO_TOWERS_RATE = 3e-4
_BIAS = "head/bias"

Pools = Callable[[Sequence[Example], str], AnyPool]
"""Makes a pool of these examples, which messages call by this name."""


def finetuning_job(
    config: TrainConfig,
    model: SavedModel,
    dataset: Dataset,
    split: LabelSplit,
    towers: TextTowers | None = None,
) -> Job:
    towers = towers or TextTowers()

    def pools(examples: Sequence[Example], name: str) -> AnyPool:
        return pool_for(model, examples, dataset, name, towers)

    def initial_weights() -> Weights:
        carried_over = set(model.weights)
        weights = completed_weights(model, blueprint, config.seed)
        if _is_two_towers(model) and CENTER not in carried_over:
            pool = pools(dataset.split("train"), "train")
            assert isinstance(pool, VectorPool)
            weights[CENTER] = np.asarray(center_of(pool.vectors, block_widths(model.config)))
        if _is_two_towers(model) and _BIAS not in carried_over:
            # Centred vectors cannot tell how common a class is, and the bias would learn it slowly.
            counts = 1 + np.bincount(batches.labels, minlength=len(dataset.task.classes))
            weights[_BIAS] = np.log(counts / counts.sum(), dtype=np.float32)
        return weights

    layout = Layout(shard_state=config.shard_state)
    blueprint = classifier_blueprint(model.config, compute_of(config, model))
    batches = _batches(config, pools, split)
    sizes = {
        "batch_size": config.batch_size,
        "unlabeled_batch_size": batches.unlabeled.batch_size if batches.unlabeled else 0,
        "replay_batch_size": config.replay_batch_size,
    }
    for name, size in sizes.items():
        layout.require_divisible(name, size, config.optimizer.microbatches)
    learner = Learner(
        blueprint=blueprint,
        objective=config.chosen_method,
        optimizer=_optimizer(config, model),
        steps=steps_of(config, len(split.labeled)),
        width=model.config.architecture.width,
        num_classes=len(dataset.task.classes),
        seed=config.seed,
    )
    judge = None
    if batches.unlabeled and split.unlabeled:
        judge = GuessJudge(batches.unlabeled, withheld_labels(dataset, split.unlabeled))
    return Job(
        learner=learner,
        layout=layout,
        initial_weights=initial_weights,
        batches=_with_replay(batches, config, model, dataset),
        examples_per_step=sum(sizes.values()),
        evaluate=_dev_scorer(pools, dataset, Predictor(blueprint, layout)),
        judge=judge,
    )


def steps_of(config: TrainConfig, num_labeled: int) -> int:
    if config.epochs and not config.steps:
        return max(1, int(config.epochs * num_labeled / config.batch_size))
    return config.steps or DEFAULT_STEPS


def labeled_dev(dataset: Dataset) -> list[Example]:
    return [example for example in dataset.splits.get("dev", ()) if example.label is not None]


def _is_two_towers(model: SavedModel) -> bool:
    return model.config.architecture.backbone == TWO_TOWERS


def _optimizer(config: TrainConfig, model: SavedModel) -> OptimizerConfig:
    optimizer = dataclasses.replace(config.optimizer, average_decay=config.average_decay)
    if _is_two_towers(model) and optimizer.learning_rate is None:
        optimizer.learning_rate = _TWO_TOWERS_RATE
    return optimizer


def _batches(config: TrainConfig, pools: Pools, split: LabelSplit) -> TrainingBatches:
    method = config.chosen_method
    labeled = Sampler(pools(split.labeled, "labelled"), config.batch_size, (config.seed, 0))
    labels = np.array([example.label for example in split.labeled], np.int32)
    if not method.uses_unlabeled:
        return TrainingBatches(labeled, labels)

    if not split.unlabeled:
        logger.warning("Every example has its label, so the same ones also serve as unlabelled.")
    examples = split.unlabeled or split.labeled
    groups = [example.statement for example in examples] if method.uses_groups else None
    require(
        groups is None or len(set(groups)) < len(groups),
        f"{config.method} needs examples that share a sentence, and none do; use another method.",
    )
    pool = pools(examples, "unlabelled")
    size = config.unlabeled_batch_size or config.batch_size
    return TrainingBatches(labeled, labels, Sampler(pool, size, (config.seed, 1), groups))


def _with_replay(
    batches: TrainingBatches, config: TrainConfig, model: SavedModel, dataset: Dataset
) -> sources.Batches:
    if not config.replay_batch_size:
        return batches
    generator = sources.generator(config.replay_grammar, config.seed)
    return generator.replayed(
        batches, dataset, model.required_tokenizer(), config.replay_batch_size
    )


def _dev_scorer(
    pools: Pools, dataset: Dataset, predictor: Predictor
) -> Callable[[Weights], Scores] | None:
    examples = labeled_dev(dataset)
    if not examples:
        logger.warning(
            "There is no labelled dev split, so the run has no score, and keeps its last weights."
        )
        return None
    pool = pools(examples, "dev")

    def score_dev(weights: Weights) -> Scores:
        predictions = predictor.probabilities(weights, pool).argmax(-1)
        return score(examples, predictions, len(dataset.task.classes))

    return score_dev
