"""Fine-tuning a classifier on labelled and unlabelled examples."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Sequence

import numpy as np
from etils import epath

from mixmatch_jax import folders
from mixmatch_jax.config import DEFAULT_STEPS, TrainConfig
from mixmatch_jax.data.batches import Sampler, TrainingBatches
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.label_split import LabelSplit, split_labels
from mixmatch_jax.data.sources import load_dataset
from mixmatch_jax.data.tokenization import word_tokenizer
from mixmatch_jax.errors import require
from mixmatch_jax.methods import BatchSelfTraining
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.training import hosts, run_folder
from mixmatch_jax.training.evaluation import predict_examples
from mixmatch_jax.training.loop import Job, Scores, fit
from mixmatch_jax.training.mesh import Layout
from mixmatch_jax.training.prediction import Predictor, pool_for
from mixmatch_jax.training.run_folder import Result
from mixmatch_jax.training.scoring import predicts_single_class, score
from mixmatch_jax.training.starting_point import completed_weights, compute_of, starting_model
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.saved_model import SavedModel, load_model, write_description

_GENERATED_LABELED_FRACTION = 0.1

logger = logging.getLogger(__name__)


def train(config: TrainConfig, workdir: epath.PathLike, dataset: Dataset | None = None) -> Result:
    """Runs or resumes the config in `workdir`, and returns what `result.json` holds.

    `dataset` stands in for `config.data.path`, for data that is already in memory.
    """
    config.validate()
    with run_folder.claimed(workdir, config) as folder:
        if result := run_folder.finished_result(folder):
            logger.info(f"{folder} is already finished.")
            return result
        dataset = dataset or load_dataset(config.data.path)
        split = label_split(config, dataset)
        logger.info(
            f"{dataset.name}: {len(split.labeled):,} labelled and {len(split.unlabeled):,} "
            f"unlabelled training examples. Method: {config.method}."
        )
        sizes = {"labeled": len(split.labeled), "unlabeled": len(split.unlabeled)}
        if isinstance(config.methods[config.method], BatchSelfTraining):
            result = _self_train(config, folder, dataset, split)
        else:
            result = _fit(config, folder, dataset, split)
        result = {"method": config.method, **sizes, **result}
        if result["dev"]:
            result["single_class"] = predicts_single_class(result["dev"], dataset.task.classes)
        run_folder.write_json(folder / run_folder.RESULT, result)
        return result


def label_split(config: TrainConfig, dataset: Dataset) -> LabelSplit:
    data = config.data
    default = _GENERATED_LABELED_FRACTION if dataset.generated else 1.0
    return split_labels(
        dataset.split("train"),
        seed=config.seed if data.split_seed is None else data.split_seed,
        fraction=data.labeled_fraction or default,
        count=data.labeled_count,
    )


def _self_train(
    config: TrainConfig, folder: epath.Path, dataset: Dataset, split: LabelSplit
) -> Result:
    """The first round is a supervised run of its own, in a subfolder."""
    require(split.unlabeled, "Self-training has nothing to label; lower data.labeled_fraction.")
    first = train(dataclasses.replace(config, method="supervised"), folder / "first_round", dataset)
    path = folder / "guesses.json"
    if hosts.on_any_host(not path.exists()):
        teacher = load_model(folder / "first_round")
        labels = predict_examples(teacher, dataset, split.unlabeled, config.precision).argmax(-1)
        ids = (example.id for example in split.unlabeled)
        run_folder.write_json(path, dict(zip(ids, labels.tolist(), strict=True)))
    guesses = folders.read_json(path)
    require(
        guesses.keys() == {example.id for example in split.unlabeled},
        f"The data has changed since {path} was written; start a new run.",
    )
    guessed = [
        dataclasses.replace(example, label=guesses[example.id]) for example in split.unlabeled
    ]
    shares = np.bincount(list(guesses.values()), minlength=len(dataset.task.classes)) / len(guesses)
    logger.info(f"Second round. Shares of the guessed classes: {shares.round(3).tolist()}.")
    result = _fit(config, folder, dataset, split, guessed)
    return result | {"first_round": first, "guess_share": shares.tolist()}


def _fit(
    config: TrainConfig,
    folder: epath.Path,
    dataset: Dataset,
    split: LabelSplit,
    guessed: Sequence[Example] = (),
) -> Result:
    sentences = [example.sentence for example in dataset.split("train")]
    model = starting_model(
        config, dataset.task, dataset.feature_size, lambda: word_tokenizer(sentences)
    )
    job = _job(config, model, dataset, LabelSplit([*split.labeled, *guessed], split.unlabeled))
    record = {
        "labeled": [example.id for example in split.labeled],
        "fingerprint": hashlib.sha256(repr(split).encode()).hexdigest(),
    }
    run_folder.pin(folder / "label_split.json", record, "the data has changed; start a new run")
    if hosts.is_primary():
        write_description(model, folder)
    return fit(job, config, folder)


def _job(config: TrainConfig, model: SavedModel, dataset: Dataset, split: LabelSplit) -> Job:
    layout = Layout(shard_state=config.shard_state)
    blueprint = Classifier.blueprint(model.config, compute_of(config))
    batches = training_batches(config, model, dataset, split)
    for name, sampler in (
        ("batch_size", batches.labeled),
        ("unlabeled_batch_size", batches.unlabeled),
    ):
        if sampler:
            layout.require_divisible(name, sampler.batch_size, config.optimizer.microbatches)
    steps = DEFAULT_STEPS
    if config.epochs:
        steps = max(1, int(config.epochs * len(split.labeled) / config.batch_size))
    learner = Learner(
        blueprint=blueprint,
        objective=config.methods[config.method],
        optimizer=config.optimizer,
        steps=config.steps or steps,
        width=model.config.architecture.width,
        num_classes=len(dataset.task.classes),
        seed=config.seed,
    )
    return Job(
        learner=learner,
        layout=layout,
        initial_weights=lambda: completed_weights(model, blueprint, config.seed),
        batches=batches,
        examples_per_step=config.batch_size
        + (batches.unlabeled.batch_size if batches.unlabeled else 0),
        evaluate=_dev_scorer(model, dataset, Predictor(blueprint, layout)),
    )


def training_batches(
    config: TrainConfig, model: SavedModel, dataset: Dataset, split: LabelSplit
) -> TrainingBatches:
    pool = pool_for(model, split.labeled, dataset, "labelled")
    labels = np.array([example.label for example in split.labeled], np.int32)
    unlabeled = None
    if config.methods[config.method].uses_unlabeled:
        if not split.unlabeled:
            logger.info("Every example has its label, so the same ones also serve as unlabelled.")
        others = (
            pool_for(model, split.unlabeled, dataset, "unlabelled") if split.unlabeled else pool
        )
        unlabeled = Sampler(
            others, config.unlabeled_batch_size or config.batch_size, (config.seed, 1)
        )
    return TrainingBatches(Sampler(pool, config.batch_size, (config.seed, 0)), labels, unlabeled)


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
