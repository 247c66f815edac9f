"""The runs of a study: their configs and folders, and training those that are missing."""

import contextlib
import functools
import logging
from typing import NamedTuple

from etils import epath

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.study.config import Arm, StudyConfig, folder_name
from mixmatch_jax.training.finetuning import label_split, train
from mixmatch_jax.training.finetuning_job import steps_of
from mixmatch_jax.training.metrics_log import OnMetrics
from mixmatch_jax.training.records import run_folder, settings
from mixmatch_jax.weights.saved_model import load_model

MANIFEST = "study.json"

logger = logging.getLogger(__name__)


class Run(NamedTuple):
    """One training run of a study. `candidate` is an index into the arm's candidates."""

    arm: Arm
    fraction: float
    candidate: int
    seed: int


class Grid:
    """A study's config, data and folder. A cell is one arm at one fraction of the labels.

    Attributes:
        start: the model in the study's own `init_from`, if it has one.
        dev: the labelled examples of the dev split, and `test` those of the test split.
    """

    def __init__(
        self,
        config: StudyConfig,
        folder: epath.Path,
        dataset: Dataset,
        on_metrics: OnMetrics | None = None,
    ) -> None:
        self.config, self.folder, self.dataset = config, folder, dataset
        self._train = functools.partial(train, on_metrics=on_metrics)
        self._rules = settings.rules_of(folder / MANIFEST, "study")
        self.start = load_model(config.init_from) if config.init_from else None
        self.towers = Towers()
        self.seeds = list(range(config.seed, config.seed + config.num_seeds))
        self.dev, self.test = (
            [example for example in dataset.split(name) if example.label is not None]
            for name in ("dev", config.test_split)
        )
        require(
            self.dev and self.test,
            f"A study needs labels in dev and in {config.test_split}; label some rows of each.",
        )
        require(
            self._rules.is_lenient or len({each.group for each in self.test}) > 1,
            f"The rows of {config.test_split} are all in one group, and a study's intervals need "
            "two or more; add rows of another group.",
        )
        self._results: dict[epath.Path, run_folder.Result] = {}

    def train_unless_busy(self, arm: Arm, fraction: float) -> bool:
        """Finishes the cell's runs. Returns False if another process is training that cell."""
        folder = self._cell_folder(arm, fraction)
        finished = sum((run / run_folder.RESULT).exists() for run in folders.contents(folder))
        unfinished = hosts.on_any_host(finished < len(arm.candidates) + len(self.seeds) - 1)
        try:
            with run_folder.locked(folder) if unfinished else contextlib.nullcontext():
                self.chosen_runs(arm, fraction)
        except folders.FolderBusy:
            return False
        return True

    def chosen_runs(self, arm: Arm, fraction: float) -> list[Run]:
        """One finished run per seed, of the candidate that is best on dev with the first seed."""
        trials = [Run(arm, fraction, index, self.seeds[0]) for index in range(len(arm.candidates))]
        best = max(trials, key=lambda run: self.result(run)["dev"]["accuracy"])
        runs = [best._replace(seed=seed) for seed in self.seeds]
        for run in runs:
            self.result(run)
        return runs

    def result(self, run: Run) -> run_folder.Result:
        """The first call trains the run or, if it is finished, checks its settings and data."""
        folder = self.folder_of(run)
        if folder not in self._results:
            if not (folder / run_folder.RESULT).exists():
                logger.info(f"{run.arm.name}, {run.fraction:.0%} of the labels, seed {run.seed}")
            self._results[folder] = self._train(
                self.run_config(run), folder, self.dataset, self.towers
            )
        return self._results[folder]

    def run_config(self, run: Run) -> TrainConfig:
        arm = run.arm
        config = self.config.run_config(arm, arm.candidates[run.candidate], run.fraction, run.seed)
        config = self._rules.with_defaults(config)
        if arm is not self.config.ceiling:  # an arm's own batch size must not change its steps
            config.steps = steps_of(self.config, len(label_split(config, self.dataset).labeled))
            config.epochs, config.overridden = None, config.overridden - {"epochs"}
        return config

    def folder_of(self, run: Run) -> epath.Path:
        return self._cell_folder(run.arm, run.fraction) / f"candidate{run.candidate}_seed{run.seed}"

    def _cell_folder(self, arm: Arm, fraction: float) -> epath.Path:
        return self.folder / "runs" / folder_name(arm) / f"{fraction:g}"
