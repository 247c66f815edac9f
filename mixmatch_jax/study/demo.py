"""The whole method in a few minutes, on generated data and with no download."""

import dataclasses
import logging

from etils import epath

from mixmatch_jax.config import DataConfig, OptimizerConfig, PretrainConfig, TrainConfig
from mixmatch_jax.inference.batched import predict_examples
from mixmatch_jax.inference.scoring import score
from mixmatch_jax.nlvr.pairs import generated_pairs
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.runtime import folders
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model

logger = logging.getLogger(__name__)

PRETRAINING_STEPS = 1800
FINETUNING_STEPS = 1200
FEW_LABELS = 400


def demo(workdir: epath.PathLike) -> dict[str, float]:
    """Test accuracy on generated two-image statements, by training recipe. Resumes if rerun."""
    folder = folders.as_path(workdir)
    logger.info("Pre-training on single generated images.")
    pretraining = PretrainConfig(
        steps=PRETRAINING_STEPS, eval_every=PRETRAINING_STEPS, optimizer=OptimizerConfig(1e-3)
    )
    pretrain(pretraining, folder / "pretrained")
    accuracies = {"pre-trained only": _test_accuracy(folder / "pretrained")}

    recipes = {
        f"{FEW_LABELS} labels": ("few_labels", "supervised", DataConfig(labeled_count=FEW_LABELS)),
        f"{FEW_LABELS} labels, MixMatch": (
            "mixmatch",
            "mixmatch",
            DataConfig(labeled_count=FEW_LABELS),
        ),
        "all labels": ("all_labels", "supervised", DataConfig(labeled_fraction=1.0)),
    }
    for title, (name, method, data) in recipes.items():
        config = TrainConfig(
            init_from=str(folder / "pretrained"),
            method=method,
            data=data,
            steps=FINETUNING_STEPS,
            dropout=0.0,
            optimizer=OptimizerConfig(3e-4),
            eval_every=FINETUNING_STEPS // 4,
        )
        train(config, folder / name)
        accuracies[title] = _test_accuracy(folder / name)
    return accuracies


def _test_accuracy(folder: epath.Path) -> float:
    model, pairs = load_model(folder), generated_pairs()
    assert model.config.task
    # The pre-trained head can take two images too, but cannot tell left from right.
    task = dataclasses.replace(pairs.task, ordered=model.config.task.ordered)
    examples = pairs.split("test")
    probabilities = predict_examples(model, dataclasses.replace(pairs, task=task), examples)
    return score(examples, task.decide(probabilities), task)["accuracy"]
