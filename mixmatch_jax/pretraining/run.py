"""Pre-training, through the same loop as fine-tuning."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath

from mixmatch_jax.config import DEFAULT_STEPS, PretrainConfig
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.methods.base import Metrics
from mixmatch_jax.models.blueprint import Blueprint, Weights, has_head, without
from mixmatch_jax.pretraining.plans import Plan, plan_for
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.training import inspection
from mixmatch_jax.training.loop import Batches, Job, job_of_objective, run_job
from mixmatch_jax.training.records import run_folder, seen_labels, settings
from mixmatch_jax.training.records.inputs import InputRecord
from mixmatch_jax.training.records.run_folder import Result
from mixmatch_jax.training.saving import Scores
from mixmatch_jax.training.starting_point import compute_of
from mixmatch_jax.weights.saved_model import SavedModel

_HELD_OUT_EXAMPLES = 2048

logger = logging.getLogger(__name__)


def pretrain(config: PretrainConfig, workdir: epath.PathLike) -> Result:
    """Runs or resumes pre-training in `workdir`. The dev scores are the objective's metrics."""
    config = settings.validated(config, workdir)
    with run_folder.claimed(workdir, config) as folder:
        dataset = load_dataset(None if "data.path" in config.unused() else config.data.path)
        inputs = InputRecord(folder)
        inputs.check_data(dataset)
        plan = plan_for(config, dataset)
        described = plan.model
        if not plan.trains_head:
            plan, described = _without_head(plan, folder)
        if not run_folder.has_started(folder):
            if config.chosen_objective != "counting" or config.contrastive_weight:  # it reads pairs
                inspection.require_known_words(plan.model, config, dataset, Towers())
            # Pre-training reads no labels, but its weights still know those that its start saw.
            seen_labels.record(folder, seen_labels.seen_by(config.init_from, dataset))
        blueprint = Blueprint(plan.module(plan.model.config, compute_of(config, plan.model)))
        inputs.check_start(config, described, blueprint)
        inputs.record(described)
        if result := run_folder.finished_result(folder):
            return result
        outcome = run_job(_job(config, plan, blueprint), config, folder)
        result = {"objective": config.chosen_objective, "data": plan.data, **outcome}
        run_folder.write_json(folder / run_folder.RESULT, result)
        return result


def _without_head(plan: Plan, folder: epath.Path) -> tuple[Plan, SavedModel]:
    """Drops the task's head, which would no longer fit the encoder after pre-training.

    Returns the plan to train, and the model to describe in the run's folder. They differ only for a
    run whose checkpoints hold the head: its plan keeps it, so that it resumes.
    """
    model = plan.model
    described = dataclasses.replace(model, config=dataclasses.replace(model.config, task=None))
    if has_head(model.weights):
        logger.info("The head is dropped, as it would not fit the changed encoder.")
        if settings.rules_of(folder / settings.CONFIG).keeps_head:
            return plan, described
        described = dataclasses.replace(described, weights=without(model.weights, ("head/",)))
    return plan._replace(model=described), described


def _job(config: PretrainConfig, plan: Plan, blueprint: Blueprint) -> Job:
    steps, width = config.steps or DEFAULT_STEPS, plan.model.config.architecture.width
    job = job_of_objective(
        config, plan.model, blueprint, plan.objective, plan.batches, steps=steps, width=width
    )
    evaluate = _scorer(config, plan, plan.held_out, job.sharding) if plan.held_out else None
    return dataclasses.replace(job, evaluate=evaluate)


def _scorer(
    config: PretrainConfig, plan: Plan, batches: Batches, sharding: Sharding
) -> Callable[[Weights], Scores]:
    """A function that averages the objective's metrics over held-out batches, without dropout.

    Every evaluation uses the same batches and the same masks.
    """
    compute = dataclasses.replace(compute_of(config, plan.model), dropout=0)
    blueprint = Blueprint(plan.module(plan.model.config, compute))

    @sharding.jit
    def measure(weights: Weights, batch: Any, index: int) -> Metrics:
        model = blueprint.bind(sharding.gathered(weights))
        return plan.objective.loss(
            model, model, {}, batch, jax.numpy.ones(()), jax.random.key(index)
        ).metrics

    def score(weights: Weights) -> Scores:
        each = []
        for index in range(max(1, _HELD_OUT_EXAMPLES // config.batch_size)):
            rows = batches(index, jax.process_index(), jax.process_count())
            each.append(jax.device_get(measure(weights, sharding.put_batch(rows), index)))
        return jax.tree.map(lambda *values: float(np.mean(values)), *each)

    return score
