"""The training loop: steps, metrics, evaluation, checkpoints and resuming."""

import contextlib
import dataclasses
import functools
import logging
import signal
from collections.abc import Callable
from typing import Any

import jax
from etils import epath
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mixmatch_jax.config import RunConfig
from mixmatch_jax.errors import Diverged
from mixmatch_jax.methods.base import Objective
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.runtime import hosts
from mixmatch_jax.runtime.prefetch import prefetch
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.training.metrics_log import (
    GuessScorer,
    LogEntry,
    MetricsLog,
    OnMetrics,
    RunningMeans,
)
from mixmatch_jax.training.records.run_folder import Result
from mixmatch_jax.training.saving import (
    BestWeights,
    Interrupted,
    Scores,
    StopRequest,
    restored,
    storable,
)
from mixmatch_jax.training.starting_point import completed_weights
from mixmatch_jax.training.step import Learner, TrainState
from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.saved_model import WEIGHTS_FOLDER, SavedModel

Batches = Callable[[int, int, int], Any]
"""Takes (step, host, number of hosts), and returns that host's rows of the step's batch."""

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that the loop needs, whether for fine-tuning, pre-training or GPT-2.

    Attributes:
        initial_weights: is called only if there is no checkpoint to resume from.
        examples_per_step: is used only to report the speed.
        evaluate: scores weights on held-out data. Those with the best accuracy are kept.
            Without it, the newest are.
        score_guesses: computes further metrics from the guesses (pseudo-labels) of the steps.
        evaluate_initial_weights: whether the weights before the first step may be kept as the best.
    """

    learner: Learner
    sharding: Sharding
    initial_weights: Callable[[], Weights]
    batches: Batches
    examples_per_step: int
    evaluate: Callable[[Weights], Scores] | None = None
    score_guesses: GuessScorer | None = None
    evaluate_initial_weights: bool = False


def job_of_objective(
    config: RunConfig,
    model: SavedModel,
    blueprint: Blueprint,
    objective: Objective,
    batches: Batches,
    *,
    steps: int,
    width: int,
) -> Job:
    """The job of pre-training or GPT-2, whose objectives keep no state and make no guesses."""
    sharding = Sharding(shard_state=config.shard_state)
    sharding.require_divisible("batch_size", config.batch_size, config.optimizer.microbatches)
    learner = Learner(
        blueprint, objective, config.optimizer, steps, width, num_classes=0, seed=config.seed
    )
    initial_weights = functools.partial(completed_weights, model, blueprint, config.seed)
    return Job(learner, sharding, initial_weights, batches, config.batch_size)


def run_job(
    job: Job, config: RunConfig, folder: epath.Path, on_metrics: OnMetrics | None = None
) -> Result:
    """Trains to the last step, from the folder's newest checkpoint if it has one."""
    with (
        StopRequest() as stop,
        Checkpoints(folder / "checkpoints", keep=2) as latest,
        Checkpoints(folder / WEIGHTS_FOLDER, keep=1) as weights,
    ):
        state = _first_state(job, latest)
        best = BestWeights(weights, job.evaluate)
        if job.evaluate_initial_weights and job.evaluate and not latest.steps:
            best.offer(0, state.evaluation_weights)
            best.wait()  # the first step donates these weights' buffers
        try:
            log = MetricsLog(folder, int(state.step), on_metrics)
            state = _train(job, config, state, log, latest, best, stop)
        except Diverged as error:
            kept = "No checkpoint had been saved yet"
            if latest.steps:
                kept = f"The last good checkpoint is that of step {latest.steps[-1]}"
            raise Diverged(
                f"{error}. {kept}; start a new run with a lower optimizer.learning_rate."
            ) from None
        step = int(state.step)
        if step == job.learner.steps and best.step is None:
            # The run was resumed at its last step, and its best weights were found damaged.
            best.offer(step, state.evaluation_weights)
        latest.wait()
        best.wait()
        if hosts.on_any_host(stop.signal_number is not None):
            raise Interrupted(step, stop.signal_number or signal.SIGTERM)
        return {"steps": step, "best_step": best.step, "dev": best.scores}


def _first_state(job: Job, latest: Checkpoints) -> TrainState:
    if not latest.steps:
        return job.learner.initial_state(job.sharding, job.initial_weights())
    abstract = job.learner.abstract_state
    stored = latest.load_newest(jax.eval_shape(storable, abstract))
    logger.info(f"Resuming at step {int(stored.step):,} of {job.learner.steps:,}.")
    state = restored(job.sharding.put(stored), abstract)
    return jax.device_put(state, jax.tree.map(job.sharding.of_state, abstract))


def _train(
    job: Job,
    config: RunConfig,
    state: TrainState,
    metrics_log: MetricsLog,
    latest: Checkpoints,
    best: BestWeights,
    stop: StopRequest,
) -> TrainState:
    start, steps = int(state.step), job.learner.steps
    eval_every = config.eval_every or max(100, steps // 10)
    train_step = job.learner.compile_step(job.sharding)
    running_means = RunningMeans(job.examples_per_step, job.score_guesses)

    def load(step: int) -> Any:
        return job.sharding.put_batch(job.batches(step, jax.process_index(), jax.process_count()))

    def due(step: int, every: int) -> bool:
        return step % every == 0 or step == steps

    quiet = not hosts.is_primary()
    with (
        contextlib.closing(prefetch(load, range(start, steps))) as batches,
        tqdm(total=steps, initial=start, unit=" steps", disable=quiet, mininterval=1) as bar,
        logging_redirect_tqdm([logging.getLogger("mixmatch_jax")]),
    ):
        for step, batch in enumerate(batches, start + 1):
            state, metrics = train_step(state, batch)
            running_means.add(step, metrics)
            bar.update()
            if due(step, eval_every) or due(step, config.log_every):
                row = running_means.take_means()
                if due(step, eval_every):
                    scores = best.offer(step, state.evaluation_weights) or {}
                    row |= {f"dev_{name}": value for name, value in scores.items()}
                    running_means.restart_clock()
                metrics_log.write(step, row)
                bar.set_postfix_str(_summary(row, best.scores), refresh=False)
            stopping = stop.agreed(step)
            if stopping or due(step, config.checkpoint_every):
                running_means.wait()
                best.wait()  # a checkpoint must never be ahead of the best weights
                metrics_log.flush()
                latest.save(step, storable(state))
            if stopping:
                break
    return state


def _summary(row: LogEntry, best: Scores | None) -> str:
    summary = f"loss {row['loss']:.3f}, {row['examples_per_second']:,.1f} examples/s"
    return f"{summary}, best dev {best['accuracy']:.1%}" if best else summary
