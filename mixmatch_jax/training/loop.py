"""The training loop: steps, metrics, evaluation, checkpoints and resuming."""

import contextlib
import dataclasses
import logging
import signal
from collections.abc import Callable
from typing import Any

import jax
from etils import epath
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mixmatch_jax.config import RunConfig
from mixmatch_jax.data.prefetch import prefetch
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.training import hosts
from mixmatch_jax.training.journal import Journal
from mixmatch_jax.training.mesh import Layout
from mixmatch_jax.training.run_folder import Result
from mixmatch_jax.training.step import Learner, TrainState
from mixmatch_jax.training.stopping import Interrupted, StopRequest
from mixmatch_jax.training.window import Diverged, Judge, Window
from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.saved_model import WEIGHTS_FOLDER

logger = logging.getLogger(__name__)

Scores = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """What the loop runs.

    Attributes:
        initial_weights: called only if there is no checkpoint to resume from.
        batches: gives (step, host, number of hosts) that host's rows of the step's batch.
        evaluate: scores weights on held-out data. Those with the best accuracy are kept.
            Without it, the newest are.
        judge: gives further metrics from the guesses that the steps returned.
    """

    learner: Learner
    layout: Layout
    initial_weights: Callable[[], Weights]
    batches: Callable[[int, int, int], Any]
    examples_per_step: int
    evaluate: Callable[[Weights], Scores] | None
    judge: Judge | None = None


def fit(job: Job, config: RunConfig, folder: epath.Path) -> Result:
    """Trains to the last step, from the folder's newest checkpoint if it has one."""
    with (
        StopRequest() as stop,
        Checkpoints(folder / "checkpoints", keep=2) as latest,
        Checkpoints(folder / WEIGHTS_FOLDER, keep=1) as best,
    ):
        try:
            state = _Loop(job, config, folder, latest, best).run(stop)
        except Diverged as error:
            kept = f"that of step {latest.steps[-1]}" if latest.steps else "none, this early"
            raise Diverged(
                f"{error}. The last good checkpoint is {kept}; "
                "start a new run with a lower optimizer.learning_rate."
            ) from None
        latest.wait()
        best.wait()
        step = int(state.step)
        if step < job.learner.steps:
            raise Interrupted(step, stop.signal_number or signal.SIGTERM)
        return {"steps": step, "best_step": best.steps[-1], **best.notes(best.steps[-1])}


class _Loop:
    def __init__(
        self,
        job: Job,
        config: RunConfig,
        folder: epath.Path,
        latest: Checkpoints,
        best: Checkpoints,
    ) -> None:
        self.job, self.config, self.folder, self.latest, self.best = (
            job,
            config,
            folder,
            latest,
            best,
        )
        self.steps = job.learner.steps
        self.eval_every = config.eval_every or max(100, self.steps // 10)
        self.best_scores = best.notes(best.steps[-1])["dev"] if best.steps else None

    def run(self, stop: StopRequest) -> TrainState:
        state = self._first_state()
        start = int(state.step)
        train_step = self.job.layout.compile_step(self.job.learner)
        journal = Journal(self.folder, start)
        window = Window(self.job.examples_per_step, self.job.judge)
        with (
            contextlib.closing(prefetch(self._batch, range(start, self.steps))) as batches,
            tqdm(
                total=self.steps,
                initial=start,
                unit=" steps",
                disable=not hosts.is_primary(),
                mininterval=1,
            ) as bar,
            logging_redirect_tqdm([logging.getLogger("mixmatch_jax")]),
        ):
            for step, batch in enumerate(batches, start + 1):
                state, metrics = train_step(state, batch)
                window.add(step, metrics)
                bar.update()
                evaluating = self._due(step, self.eval_every)
                if evaluating or self._due(step, self.config.log_every):
                    row = window.take_means()
                    if evaluating:
                        row |= self._evaluate(step, state.settled_weights)
                        window.restart_clock()
                    journal.write(step, row)
                    bar.set_postfix_str(self._summary(row), refresh=False)
                stopping = stop.agreed(step)
                if stopping or self._due(step, self.config.checkpoint_every):
                    window.settle()
                    self.best.wait()  # a checkpoint must never be ahead of the best weights
                    self.latest.save(step, state)
                if stopping:
                    break
        return state

    def _first_state(self) -> TrainState:
        layout, learner = self.job.layout, self.job.learner
        if not self.latest.steps:
            return layout.initial_state(learner, self.job.initial_weights())
        state = self.latest.load_newest(layout.abstract_state(learner))
        logger.info(f"Resuming at step {int(state.step):,} of {self.steps:,}.")
        return state

    def _batch(self, step: int) -> Any:
        rows = self.job.batches(step, jax.process_index(), jax.process_count())
        return self.job.layout.put_batch(rows)

    def _due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.steps

    def _evaluate(self, step: int, weights: Weights) -> dict[str, Any]:
        scores = self.job.evaluate(weights) if self.job.evaluate else None
        improved = (
            not (scores and self.best_scores) or scores["accuracy"] > self.best_scores["accuracy"]
        )
        # A resumed run may repeat steps that were already judged.
        if improved and step > max(self.best.steps, default=0):
            self.best.save(step, weights, {"dev": scores})
            self.best_scores = scores
        return {f"dev_{name}": value for name, value in (scores or {}).items()}

    def _summary(self, row: dict[str, Any]) -> str:
        summary = f"loss {row['loss']:.3f}, {row['examples_per_second']:,.1f} examples/s"
        return summary + (
            f", best dev {self.best_scores['accuracy']:.1%}" if self.best_scores else ""
        )
