"""Pre-training, through the same loop as fine-tuning."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath

from mixmatch_jax.config import DEFAULT_STEPS, PretrainConfig
from mixmatch_jax.methods.base import Metrics
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.pretraining.plans import Batches, Plan, plan_for
from mixmatch_jax.runtime.mesh import Layout
from mixmatch_jax.training import run_folder
from mixmatch_jax.training.best_weights import Scores
from mixmatch_jax.training.loop import Job, fit
from mixmatch_jax.training.run_folder import Result
from mixmatch_jax.training.starting_point import completed_weights, compute_of, describe_run
from mixmatch_jax.training.step import Learner

_HELD_OUT_EXAMPLES = 2048


def pretrain(config: PretrainConfig, workdir: epath.PathLike) -> Result:
    """Runs or resumes the config in `workdir`. Its dev scores are those of its own objective."""
    config.validate()
    with run_folder.claimed(workdir, config) as folder:
        if result := run_folder.finished_result(folder):
            return result
        plan = plan_for(config)
        job = _job(config, plan)
        describe_run(plan.model, folder)
        result = {"objective": config.objective, "data": plan.data, **fit(job, config, folder)}
        run_folder.write_json(folder / run_folder.RESULT, result)
        return result


def _job(config: PretrainConfig, plan: Plan) -> Job:
    blueprint = plan.module.blueprint(plan.model.config, compute_of(config, plan.model))
    layout = Layout(shard_state=config.shard_state)
    layout.require_divisible("batch_size", config.batch_size, config.optimizer.microbatches)
    learner = Learner(
        blueprint=blueprint,
        objective=plan.objective,
        optimizer=config.optimizer,
        steps=config.steps or DEFAULT_STEPS,
        width=plan.model.config.architecture.width,
        num_classes=2,
        seed=config.seed,
    )
    return Job(
        learner=learner,
        layout=layout,
        initial_weights=lambda: completed_weights(plan.model, blueprint, config.seed),
        batches=plan.batches,
        examples_per_step=config.batch_size,
        evaluate=_scorer(config, plan, plan.held_out, layout) if plan.held_out else None,
    )


def _scorer(
    config: PretrainConfig, plan: Plan, batches: Batches, layout: Layout
) -> Callable[[Weights], Scores]:
    """The objective's own metrics, without dropout, on the same batches and masks each time."""
    blueprint = plan.module.blueprint(
        plan.model.config, dataclasses.replace(compute_of(config, plan.model), dropout=0)
    )

    @layout.jit
    def measure(weights: Weights, batch: Any, index: int) -> Metrics:
        model = blueprint.bind(layout.gathered(weights))
        return plan.objective.loss(
            model, model, {}, batch, jax.numpy.ones(()), jax.random.key(index)
        ).metrics

    def score(weights: Weights) -> Scores:
        each = []
        for index in range(max(1, _HELD_OUT_EXAMPLES // config.batch_size)):
            rows = batches(index, jax.process_index(), jax.process_count())
            each.append(jax.device_get(measure(weights, layout.put_batch(rows), index)))
        return jax.tree.map(lambda *values: float(np.mean(values)), *each)

    return score
