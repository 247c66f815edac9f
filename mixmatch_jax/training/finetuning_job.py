"""Putting together what the loop needs for one round of fine-tuning."""

import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from mixmatch_jax.config import DEFAULT_STEPS, TrainConfig
from mixmatch_jax.data.batches import Sampler, TrainingBatches
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.label_split import LabelSplit
from mixmatch_jax.errors import require
from mixmatch_jax.inference.batched import Predictor, pool_for
from mixmatch_jax.inference.scoring import score
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.nlvr.batches import CountingBatches
from mixmatch_jax.nlvr.replay import ReplayingBatches
from mixmatch_jax.nlvr.statements import Statements
from mixmatch_jax.runtime.mesh import Layout
from mixmatch_jax.training.best_weights import Scores
from mixmatch_jax.training.diagnostics import GuessJudge, withheld_labels
from mixmatch_jax.training.loop import Job
from mixmatch_jax.training.starting_point import completed_weights, compute_of
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.saved_model import SavedModel

logger = logging.getLogger(__name__)


def finetuning_job(
    config: TrainConfig, model: SavedModel, dataset: Dataset, split: LabelSplit
) -> Job:
    method = config.methods[config.method]
    layout = Layout(shard_state=config.shard_state)
    blueprint = Classifier.blueprint(model.config, compute_of(config, model))
    batches = _batches(config, model, dataset, split)
    sizes = {
        "batch_size": config.batch_size,
        "unlabeled_batch_size": batches.unlabeled.batch_size if batches.unlabeled else 0,
        "replay_batch_size": config.replay_batch_size,
    }
    for name, size in sizes.items():
        layout.require_divisible(name, size, config.optimizer.microbatches)
    average_decay = config.optimizer.average_decay or method.average_decay
    learner = Learner(
        blueprint=blueprint,
        objective=method,
        optimizer=dataclasses.replace(config.optimizer, average_decay=average_decay),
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
        initial_weights=lambda: completed_weights(model, blueprint, config.seed),
        batches=_with_replay(batches, config, model, dataset)
        if config.replay_batch_size
        else batches,
        examples_per_step=sum(sizes.values()),
        evaluate=_dev_scorer(model, dataset, Predictor(blueprint, layout)),
        judge=judge,
    )


def steps_of(config: TrainConfig, num_labeled: int) -> int:
    if config.epochs and not config.steps:
        return max(1, int(config.epochs * num_labeled / config.batch_size))
    return config.steps or DEFAULT_STEPS


def _batches(
    config: TrainConfig, model: SavedModel, dataset: Dataset, split: LabelSplit
) -> TrainingBatches:
    method = config.methods[config.method]
    labeled = Sampler(
        pool_for(model, split.labeled, dataset, "labelled"), config.batch_size, (config.seed, 0)
    )
    labels = np.array([example.label for example in split.labeled], np.int32)
    if not method.uses_unlabeled:
        return TrainingBatches(labeled, labels)

    if not split.unlabeled:
        logger.info("Every example has its label, so the same ones also serve as unlabelled.")
    examples = split.unlabeled or split.labeled
    groups = [example.statement for example in examples] if method.uses_groups else None
    require(
        groups is None or len(set(groups)) < len(groups),
        f"{config.method} needs examples that share a sentence, and none do; use another method.",
    )
    pool = pool_for(model, examples, dataset, "unlabelled")
    size = config.unlabeled_batch_size or config.batch_size
    return TrainingBatches(labeled, labels, Sampler(pool, size, (config.seed, 1), groups))


def _with_replay(
    batches: TrainingBatches, config: TrainConfig, model: SavedModel, dataset: Dataset
) -> ReplayingBatches:
    statements = Statements(config.replay_grammar, f"replay/{config.seed}", questions=False)
    generated = statements.task, statements.feature_size
    require(
        generated == (dataset.task, dataset.feature_size),
        f"Replay generates {statements.task} from NLVR's scene features, which this data does "
        "not have; set replay_batch_size to 0.",
    )
    tokenizer = model.required_tokenizer()
    return ReplayingBatches(
        batches, CountingBatches(statements, tokenizer, config.replay_batch_size)
    )


def _dev_scorer(
    model: SavedModel, dataset: Dataset, predictor: Predictor
) -> Callable[[Weights], Scores] | None:
    examples = [example for example in dataset.splits.get("dev", ()) if example.label is not None]
    if not examples:
        logger.info("There is no labelled dev split, so the run keeps its last weights.")
        return None
    pool = pool_for(model, examples, dataset, "dev")

    def score_dev(weights: Weights) -> Scores:
        predictions = predictor.probabilities(weights, pool).argmax(-1)
        return score(examples, predictions, len(dataset.task.classes))

    return score_dev
