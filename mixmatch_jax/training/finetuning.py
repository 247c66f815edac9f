"""Fine-tuning a classifier on labelled and unlabelled examples."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence

import numpy as np
from etils import epath

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.label_split import LabelSplit, split_labels
from mixmatch_jax.data.tokenization import word_tokenizer
from mixmatch_jax.errors import require
from mixmatch_jax.inference.scoring import predicts_single_class
from mixmatch_jax.methods import BatchSelfTraining, Methods, Supervised
from mixmatch_jax.sources import load_dataset
from mixmatch_jax.training import run_folder
from mixmatch_jax.training.diagnostics import accuracy_of, withheld_labels
from mixmatch_jax.training.finetuning_job import finetuning_job
from mixmatch_jax.training.loop import fit
from mixmatch_jax.training.run_folder import Result
from mixmatch_jax.training.starting_point import describe_run, starting_model
from mixmatch_jax.training.stored_predictions import predicted_once

_GENERATED_LABELED_FRACTION = 0.1

logger = logging.getLogger(__name__)


def train(config: TrainConfig, workdir: epath.PathLike, dataset: Dataset | None = None) -> Result:
    """Runs or resumes the config in `workdir`, and returns what `result.json` holds.

    `dataset` stands in for `config.data.path`, for data that is already in memory.
    """
    config.validate()
    with run_folder.claimed(workdir, config) as folder:
        if result := run_folder.finished_result(folder):
            return result
        dataset = dataset or load_dataset(config.data.path)
        split = label_split(config, dataset)
        require(
            len(dataset.task.classes) > 1,
            f"Every label in {dataset.name} is {dataset.task.classes[0]}; label another class too.",
        )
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
    same_noise = Methods(supervised=Supervised(config.methods.batch_self_training.noise))
    labeled_only = dataclasses.replace(config, method="supervised", methods=same_noise)
    first = train(labeled_only, folder / "first_round", dataset)
    guesses = predicted_once(
        folder / "guesses.json", folder / "first_round", dataset, split.unlabeled, config.precision
    )
    guessed = [
        dataclasses.replace(example, label=guess)
        for example, guess in zip(split.unlabeled, guesses.tolist(), strict=True)
    ]
    shares = np.bincount(guesses, minlength=len(dataset.task.classes)) / len(guesses)
    logger.info(f"Second round. Shares of the guessed classes: {shares.round(3).tolist()}.")
    result = _fit(config, folder, dataset, split, guessed)
    right = accuracy_of(guesses, withheld_labels(dataset, guessed))
    return result | {"first_round": first, "guess_share": shares.tolist(), **right}


def _fit(
    config: TrainConfig,
    folder: epath.Path,
    dataset: Dataset,
    split: LabelSplit,
    guessed: Sequence[Example] = (),
) -> Result:
    sentences = [example.sentence for example in dataset.split("train")]
    model = starting_model(config, dataset, lambda: word_tokenizer(sentences))
    job = finetuning_job(
        config, model, dataset, LabelSplit([*split.labeled, *guessed], split.unlabeled)
    )
    record = {
        "labeled": [example.id for example in split.labeled],
        "fingerprint": hashlib.sha256(repr(split).encode()).hexdigest(),
    }
    run_folder.pin(folder / "label_split.json", record, "the data has changed; start a new run")
    describe_run(model, folder)
    return fit(job, config, folder)
