"""Assembling what the loop needs to fine-tune a classifier: its step, batches and evaluation."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.config import DEFAULT_STEPS, TrainConfig
from mixmatch_jax.data.batching.batches import Sampler, TrainingBatches
from mixmatch_jax.data.batching.label_split import LabelSplit
from mixmatch_jax.data.batching.loaders import NO_AUGMENTATION, Augmentation, Loader
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.datasets import CountingGenerator
from mixmatch_jax.errors import require
from mixmatch_jax.inference.predictor import Predictor, loader_for
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.interface import features_of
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


def steps_of(config: TrainConfig, num_labeled: int) -> int:
    if config.epochs and not config.steps:
        return max(1, int(config.epochs * num_labeled / config.batch_size))
    return config.steps or DEFAULT_STEPS


@dataclasses.dataclass(frozen=True)
class Round:
    """One round of fine-tuning, which starts from `model`.

    Attributes:
        guessed: examples with guessed labels. They are trained on as if labelled, but do not
            affect the initial weights.
        anchor: a fixed model's logits for the unlabelled examples.
    """

    config: TrainConfig
    model: SavedModel
    dataset: Dataset
    split: LabelSplit
    towers: Towers
    guessed: Sequence[Example] = ()
    anchor: Float[np.ndarray, "unlabeled classes"] | None = None

    def job(self) -> Job:
        config, model, unlabeled = self.config, self.model, self.split.unlabeled
        backbone, sharding = backbone_of(model.config), Sharding(shard_state=config.shard_state)
        blueprint = backbone.blueprint(model.config, compute_of(config, model))
        batches = self._batches()
        sizes = {
            "batch_size": config.batch_size,
            "unlabeled_batch_size": batches.unlabeled.batch_size if batches.unlabeled else 0,
            "replay_batch_size": config.replay_batch_size,
        }
        for name, size in sizes.items():
            sharding.require_divisible(name, size, config.optimizer.microbatches)
        score_guesses = None
        if batches.unlabeled and unlabeled:
            score_guesses = GuessScorer(batches.unlabeled, withheld_labels(self.dataset, unlabeled))
        return Job(
            learner=self._learner(blueprint, batches.labeled.loader),
            sharding=sharding,
            initial_weights=lambda: self._initial_weights(blueprint),
            batches=self._with_replay(batches) if config.replay_batch_size else batches,
            examples_per_step=sum(sizes.values()),
            evaluate=self._dev_scorer(Predictor(blueprint, sharding, self.dataset.task)),
            score_guesses=score_guesses,
            evaluate_initial_weights=backbone.starts_trained(model.config.architecture),
        )

    def _learner(self, blueprint: Blueprint, loader: Loader) -> Learner:
        config, split, method = self.config, self.split, self.config.chosen_method
        optimizer = dataclasses.replace(config.optimizer, average_decay=config.average_decay)
        if optimizer.learning_rate is None:
            optimizer.learning_rate = backbone_of(self.model.config).learning_rate
        prior = self.dataset.task.class_frequencies([example.label for example in split.labeled])
        features = jax.eval_shape(
            lambda weights, inputs: features_of(blueprint.bind(weights), inputs),
            blueprint.abstract_weights,
            loader.inputs(np.zeros(1, int), int(loader.lengths[0])),
        )
        width, pool = sum(each.size for each in jax.tree.leaves(features)), split.to_guess
        return Learner(
            blueprint=blueprint,
            objective=method,
            optimizer=optimizer,
            steps=steps_of(config, len(split.labeled) + len(self.guessed)),
            width=self.model.config.architecture.width,
            num_classes=len(prior),
            seed=config.seed,
            method_state=method.init_with_width(
                prior, len(pool), width, jax.random.key(config.seed)
            ),
        )

    def _initial_weights(self, blueprint: Blueprint) -> Weights:
        model, backbone = self.model, backbone_of(self.model.config)
        computed = backbone.weights_from_data(model, self.dataset, self.split.labeled, self.towers)
        for name, array in computed.items():
            if name in blueprint.shapes:
                model.weights.setdefault(name, array)
        return completed_weights(model, blueprint, self.config.seed)

    def _augmentation(self) -> Augmentation:
        views = self.config.views
        if not views.enabled:
            return NO_AUGMENTATION
        pictures = bool(self.dataset.views.count or self.model.config.tuned_picture)
        default = _WORD_DROPOUT if pictures else 0.0
        word_dropout = default if views.word_dropout is None else views.word_dropout
        return Augmentation(pictures, views.change_hue, word_dropout)

    def _batches(self) -> TrainingBatches:
        config, method, augmentation = self.config, self.config.chosen_method, self._augmentation()
        require(
            augmentation or not getattr(method, "strong_views", False),
            f"{config.method} has strong_views on, and the run has no views; prepare the data with "
            "--views, or set views.word_dropout.",
        )
        if augmentation.word_dropout and any("_strong" in view for view in method.view_names):
            report_word_dropout(self.dataset)
        labeled = [*self.split.labeled, *self.guessed]
        loader = self._loader(labeled, "labeled", "labelled")
        batches = TrainingBatches(
            Sampler(loader, config.batch_size, (config.seed, 0)),
            lambda rows: self.dataset.task.targets([labeled[row].label for row in rows]),
            view_names=method.view_names if augmentation else None,
        )
        if not method.uses_unlabeled:
            return batches
        return dataclasses.replace(
            batches, unlabeled=self._unlabeled(), anchor=self.anchor, with_rows=method.uses_rows
        )

    def _unlabeled(self) -> Sampler:
        config, examples = self.config, self.split.to_guess
        if not self.split.unlabeled:
            logger.warning(
                "Every example has its label, so the same ones also serve as unlabelled."
            )
        groups = [each.statement for each in examples] if config.chosen_method.uses_groups else None
        require(
            groups is None or len(set(groups)) < len(groups),
            f"{config.method} needs examples that share a sentence, and none do; use another "
            "method.",
        )
        loader = self._loader(examples, "unlabeled", "unlabelled")
        size = config.unlabeled_batch_size or config.batch_size
        return Sampler(loader, size, (config.seed, 1), groups)

    def _loader(self, examples: Sequence[Example], kind: str, name: str) -> Loader:
        augmentation, views = self._augmentation(), self.config.chosen_method.view_names
        if not any(view.startswith(f"{kind}_strong") for view in views):
            # Only strong views drop words, so those sentences need not be encoded.
            augmentation = dataclasses.replace(augmentation, word_dropout=0.0)
        return loader_for(self.model, examples, self.dataset, name, self.towers, augmentation)

    def _with_replay(self, batches: TrainingBatches) -> Batches:
        require(
            self.dataset.task.kind == SINGLE and batches.view_names is None,
            "Replay needs a task with one label per row and a run without views; set "
            "replay_batch_size to 0.",
        )
        generator = CountingGenerator(self.config.replay_grammar, self.config.seed)
        tokenizer, size = self.model.required_tokenizer(), self.config.replay_batch_size
        return generator.replayed(batches, self.dataset, tokenizer, size)

    def _dev_scorer(self, predictor: Predictor) -> Callable[[Weights], Scores] | None:
        examples, task = self.dataset.labeled("dev"), self.dataset.task
        if not examples:
            logger.warning(
                "There is no labelled dev split, so the run has no score, and keeps its last "
                "weights."
            )
            return None
        loader = loader_for(self.model, examples, self.dataset, "dev", self.towers)

        def score_dev(weights: Weights) -> Scores:
            decisions = task.decide(predictor.outputs(weights, loader).probabilities)
            return score(examples, decisions, task)

        return score_dev
