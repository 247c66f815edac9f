"""Sets up each pre-training objective: its model, its loss, and its batches."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from mixmatch_jax.batch import Inputs
from mixmatch_jax.config import ASK_FOR_AN_OBJECTIVE, PretrainConfig
from mixmatch_jax.data.batching.batches import Sampler, bucket_length
from mixmatch_jax.data.batching.loaders import TokenLoader
from mixmatch_jax.data.batching.tokenization import word_tokenizer
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.datasets import CountingGenerator
from mixmatch_jax.errors import require
from mixmatch_jax.inference.predictor import loader_for
from mixmatch_jax.methods.base import Objective
from mixmatch_jax.models.blueprint import without
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute, ModelConfig, require_same_features
from mixmatch_jax.pretraining.contrastive import Contrastive, HeadlessModel, WithContrastive
from mixmatch_jax.pretraining.masked import (
    DATA_SPECIFIC_HEADS,
    MaskedModel,
    MaskedPairs,
    Pairs,
    cluster_regions,
)
from mixmatch_jax.training.loop import Batches
from mixmatch_jax.training.starting_point import starting_model
from mixmatch_jax.weights.saved_model import SavedModel

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    """Everything that the training loop needs for one objective.

    Attributes:
        data: the data's name, for the run's result.
        model: the config, tokenizer and weights to start from.
        module: builds the encoder with the objective's extra heads.
        batches: to train on.
        held_out: the batches to evaluate on, if there are any.
        trains_head: whether the objective trains the task's head. If not, the head is dropped.
    """

    data: str
    model: SavedModel
    module: Callable[[ModelConfig, Compute], EncoderClassifier]
    objective: Objective
    batches: Batches
    held_out: Batches | None
    trains_head: bool = False


def counting_plan(config: PretrainConfig, dataset: Dataset) -> Plan:
    generator = CountingGenerator(config.grammar, config.seed)
    require(
        config.objective or dataset.extractor == generator.shape.extractor, ASK_FOR_AN_OBJECTIVE
    )

    def new_tokenizer() -> Tokenizer:
        """A vocabulary of the generator's words, and of the train split's for fine-tuning."""
        real = [example.sentence for example in dataset.split("train")]
        return word_tokenizer([*generator.sentences(), *real])

    model = starting_model(config, generator.shape, new_tokenizer)
    require(
        not model.config.architecture.across_images or generator.shape.task.num_images == 1,
        "The counting objective counts in each picture by itself, which across_images cannot; "
        "use --config.objective=masked.",
    )
    require(
        model.config.architecture.max_positions >= generator.max_tokens,
        f"The grammar needs model.max_positions of {generator.max_tokens} or more.",
    )
    if config.data.path:
        logger.info("The counting objective trains on generated shapes, not on the data's pairs.")
    tokenizer, size = model.required_tokenizer(), config.batch_size
    batches = generator.batches(tokenizer, size), generator.held_out(tokenizer, size)
    return Plan(
        "generated", model, generator.module, generator.objective, *batches, trains_head=True
    )


def masked_plan(config: PretrainConfig, dataset: Dataset) -> Plan:
    model = _model_for_pairs(config, dataset)
    tokenizer = model.required_tokenizer()
    require("[MASK]" in tokenizer.get_vocab(), "The model's tokenizer has no [MASK]; use BERT's.")
    model = dataclasses.replace(model, weights=without(model.weights, DATA_SPECIFIC_HEADS))
    count = config.visual_words
    centers = cluster_regions(dataset, count, config.seed) if count else None
    objective = MaskedPairs(tokenizer.get_vocab()["[MASK]"], tokenizer.get_vocab_size(), centers)
    module = functools.partial(
        MaskedModel, object_classes=len(dataset.object_classes), visual_words=count
    )
    return Plan(dataset.name, model, module, objective, *_pairs(config, model, dataset))


def contrastive_plan(config: PretrainConfig, dataset: Dataset) -> Plan:
    model, objective = _model_for_pairs(config, dataset), Contrastive(config.temperature)
    return Plan(dataset.name, model, HeadlessModel, objective, *_pairs(config, model, dataset))


PLANS = {"counting": counting_plan, "masked": masked_plan, "contrastive": contrastive_plan}


def plan_for(config: PretrainConfig, dataset: Dataset) -> Plan:
    """The plan of the configured objective, with the contrastive loss added if it has a weight."""
    require(
        config.chosen_objective in PLANS,
        f"No objective {config.objective!r}; choose from {', '.join(PLANS)}.",
    )
    plan = PLANS[config.chosen_objective](config, dataset)
    if not config.contrastive_weight:
        return plan
    require_same_features(plan.model.config, dataset, "set contrastive_weight to 0")
    pairs, held_out_pairs = _pairs(config, plan.model, dataset)
    require(
        held_out_pairs or not plan.held_out,
        f"{dataset.name} has no dev split to score the contrastive loss on; prepare one.",
    )
    contrastive = Contrastive(config.temperature)
    return plan._replace(
        objective=WithContrastive(plan.objective, contrastive, config.contrastive_weight),
        batches=_both(plan.batches, pairs),
        held_out=_both(plan.held_out, held_out_pairs) if plan.held_out and held_out_pairs else None,
    )


def _both(first: Batches, second: Batches) -> Batches:
    return lambda *step_and_host: (first(*step_and_host), second(*step_and_host))


def _model_for_pairs(config: PretrainConfig, dataset: Dataset) -> SavedModel:
    sentences = [example.sentence for example in dataset.split("train")]
    require(
        dataset.task.num_images and any(sentences),
        f"Pre-training needs sentences with pictures, and {dataset.name} lacks one of the two; "
        "use data that has both.",
    )
    return starting_model(config, dataset, lambda: word_tokenizer(sentences))


def _pairs(
    config: PretrainConfig, model: SavedModel, dataset: Dataset
) -> tuple[Batches, Batches | None]:
    """Batches of sentences with their images, from the train split and, if there is one, dev."""

    def batches_of(split: str) -> Batches:
        examples = dataset.split(split)
        loader = loader_for(model, examples, dataset, split)
        assert isinstance(loader, TokenLoader)
        sampler = Sampler(loader, config.batch_size, (config.seed,))

        def batch(step: int, host: int, num_hosts: int) -> Pairs:
            rows = sampler.rows(step)
            own = np.split(rows, num_hosts)[host]
            tokens = loader.tokens.padded(own, bucket_length((loader, rows)))
            features, boxes, mask, classes = loader.pictures.read(own)
            return Pairs(Inputs(*tokens, features, boxes, mask), classes)

        return batch

    return batches_of("train"), batches_of("dev") if "dev" in dataset.splits else None
