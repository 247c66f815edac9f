"""Fine-tuning a classifier on labelled and unlabelled examples."""

import dataclasses
import logging
from typing import Any

from etils import epath

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.backbones.base import Model
from mixmatch_jax.config import TrainConfig, ViewsConfig
from mixmatch_jax.data.batching.label_split import LabelSplit, listed_labels, split_labels
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.methods import BatchSelfTraining, Methods, Supervised
from mixmatch_jax.models.config import Compute
from mixmatch_jax.runtime import folders
from mixmatch_jax.scores.metrics import predicts_single_class
from mixmatch_jax.training import inspection
from mixmatch_jax.training.finetuning_job import Round
from mixmatch_jax.training.loop import run_job
from mixmatch_jax.training.metrics_log import OnMetrics, accuracy_of, withheld_labels
from mixmatch_jax.training.records import run_folder, seen_labels, settings
from mixmatch_jax.training.records.inputs import InputRecord
from mixmatch_jax.training.records.predictions import predicted_once
from mixmatch_jax.training.records.run_folder import Result
from mixmatch_jax.training.starting_point import starting_classifier
from mixmatch_jax.training.teacher import Teacher
from mixmatch_jax.weights.saved_model import from_one_version, load_model

_FIRST_ROUND = "first_round"

logger = logging.getLogger(__name__)


def train(
    config: TrainConfig,
    workdir: epath.PathLike,
    dataset: Dataset | None = None,
    towers: Towers | None = None,
    *,
    on_metrics: OnMetrics | None = None,
) -> Result:
    """Runs or resumes the config in `workdir`, and returns what `result.json` holds.

    `dataset` replaces `config.data.path`, for data that is already in memory. Runs that are given
    the same `towers` load each text tower only once. On the primary host, `on_metrics` gets each
    row of `metrics.jsonl` as it is written, with the run's folder under "run".
    """
    config = settings.validated(config, workdir)
    with run_folder.claimed(workdir, config) as folder:
        dataset = dataset or load_dataset(config.data.path)
        run = _Run(config, folder, dataset, towers or Towers(), on_metrics)
        if result := run_folder.finished_result(folder):
            run.checked_start()  # refuses to report an old result for changed inputs
        else:
            result = run.train()
            run_folder.write_json(folder / run_folder.RESULT, result)
        for warning in result.get("warnings", ()):
            logger.warning(warning)
        return result


def label_split(config: TrainConfig, dataset: Dataset) -> LabelSplit:
    """Divides the train split into the examples that keep their labels and the rest."""
    data = config.data
    if data.labeled_ids:
        return listed_labels(dataset.split("train"), folders.as_path(data.labeled_ids))
    return split_labels(
        dataset.split("train"),
        seed=config.seed if data.split_seed is None else data.split_seed,
        fraction=data.kept_fraction(dataset.generated),
        count=data.labeled_count,
        every_class=data.every_class,
    )


class _Run:
    """One call of `train`. Some methods need two rounds, the first on labelled examples only."""

    def __init__(
        self,
        config: TrainConfig,
        folder: epath.Path,
        dataset: Dataset,
        towers: Towers,
        on_metrics: OnMetrics | None,
    ) -> None:
        self.on_metrics = on_metrics
        self.config, self.folder, self.dataset, self.towers = config, folder, dataset, towers
        config.chosen_method.require_can_learn(dataset.task)
        self.inputs = InputRecord(folder)
        self.inputs.check_data(dataset)
        self.split = label_split(config, dataset)
        self.teacher = Teacher(config, dataset, self.split, towers) if config.teacher else None

    def train(self) -> Result:
        config, dataset, split = self.config, self.dataset, self.split
        logger.info(
            f"{dataset.name}: {len(split.labeled):,} labelled and {len(split.unlabeled):,} "
            f"unlabelled training examples. Method: {config.method}."
        )
        inspection.report_classes(dataset, split)
        method = config.chosen_method
        if isinstance(method, BatchSelfTraining):
            result = self._self_train()
        elif self.teacher:
            result = self._train_with_teacher()
        elif method.anchor:
            result = self._train_with_anchor()
        else:
            result = self._train_round()
        sizes = {"labeled": len(split.labeled), "unlabeled": len(split.unlabeled)}
        result = {"method": config.method, **sizes, **result}
        if scores := result["dev"]:
            dev = dataset.labeled("dev")
            result["single_class"] = predicts_single_class(scores, dataset.task.classes, dev)
        warnings = inspection.warnings_of(method, result, self.folder, dataset, split)
        return result | ({"warnings": warnings} if warnings else {})

    def checked_start(self) -> Model:
        """The starting model. A new run records its inputs, and any other compares with them."""
        config, dataset, inputs = self.config, self.dataset, self.inputs
        if run_folder.has_started(self.folder):
            model = starting_classifier(config, dataset, self.towers, self.folder)
        else:
            model = self._new_start()
        change = "the data has changed: the rows or labels of train changed"
        inputs.check_equal(seen_labels.LABEL_SPLIT, seen_labels.split_record(self.split), change)
        blueprint = backbone_of(model.config).blueprint(model.config, Compute())
        inputs.check_start(config, model, blueprint)
        inputs.check_dev_score(dataset, config.precision)
        inputs.record(model)
        return model

    def _new_start(self) -> Model:
        """Checks that the start and the labels are usable, and records the labels it will see."""
        config, dataset, init_from = self.config, self.dataset, self.config.init_from

        def read() -> tuple[Model, SeenLabels]:
            model = starting_classifier(config, dataset, self.towers)
            return model, seen_labels.seen_by(init_from, dataset)

        model, seen = from_one_version(folders.as_path(init_from), read) if init_from else read()
        inspection.require_usable_labels(config.data, dataset, self.split)
        inspection.require_known_words(model, config, dataset, self.towers)
        # A run whose first round has begun is being resumed, and accepted its start back then.
        if init_from and not run_folder.has_started(self.folder / _FIRST_ROUND):
            seen_labels.require_no_leak(init_from, seen, dataset, self.split)
        if self.teacher:
            seen |= self.teacher.seen()
        seen_labels.record(self.folder, seen | SeenLabels.of_examples(self.split.labeled, dataset))
        return model

    def _first_round(self) -> Result:
        """Trains on the labelled examples only, with otherwise equal settings, in a subfolder."""
        config, method = self.config, self.config.chosen_method
        supervised = Supervised()
        if isinstance(method, Supervised):
            supervised = Supervised(method.noise, strong_views=method.strong_views)
        labeled_only = dataclasses.replace(
            config,
            views=config.views if supervised.strong_views else ViewsConfig(config.views.enabled),
            method="supervised",
            methods=Methods(supervised=supervised),
            overridden=frozenset(name for name in config.overridden if name.startswith("model.")),
        )
        folder = self.folder / _FIRST_ROUND
        return train(labeled_only, folder, self.dataset, self.towers, on_metrics=self.on_metrics)

    def _self_train(self) -> Result:
        """Guesses the missing labels with the first round's model, and trains again on them all."""
        dataset, unlabeled = self.dataset, self.split.unlabeled
        require(unlabeled, "Self-training has nothing to label; lower data.labeled_fraction.")
        first = self._first_round()
        guesses = predicted_once(
            self.folder / "guesses.json",
            self.folder / _FIRST_ROUND,
            dataset,
            unlabeled,
            self.config.precision,
            self.towers,
        )
        guessed = [
            dataclasses.replace(example, label=guess)
            for example, guess in zip(unlabeled, guesses, strict=True)
        ]
        by_class = dataset.task.counts(guesses) / len(guesses)
        listed = some_of([f"{fraction:.3f}" for fraction in by_class], 30)
        logger.info(f"Second round. Each class's fraction of the guessed labels: {listed}.")
        result = self._train_round(guessed=guessed)
        accuracy = accuracy_of(guesses, withheld_labels(dataset, guessed))
        return result | {"first_round": first, "guess_share": by_class.tolist(), **accuracy}

    def _train_with_anchor(self) -> Result:
        """Trains with the first round's logits for the unlabelled examples in `Batch.anchor`."""
        first, examples = self._first_round(), self.split.to_guess
        model, precision = load_model(self.folder / _FIRST_ROUND), self.config.precision
        probabilities = predict_examples(model, self.dataset, examples, precision, self.towers)
        anchor = self.dataset.task.logits(probabilities)
        return self._train_round(anchor=anchor) | {"first_round": first}

    def _train_with_teacher(self) -> Result:
        """Trains with the teacher's logits there, and also scores the teacher's guesses."""
        assert self.teacher
        start, task = self.checked_start(), self.dataset.task
        guesses = self.teacher.guesses(self.split.to_guess, self.folder / "teacher.json")
        scores = (
            accuracy_of(task.decide(guesses), withheld_labels(self.dataset, self.split.unlabeled))
            if self.split.unlabeled
            else {}
        )
        return self._train_round(start, anchor=task.logits(guesses)) | {"teacher": scores}

    def _train_round(self, start: Model | None = None, **extras: Any) -> Result:
        start = start or self.checked_start()
        job = Round(self.config, start, self.dataset, self.split, self.towers, **extras).job()
        return run_job(job, self.config, self.folder, self.on_metrics)
