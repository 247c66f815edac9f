"""Changing the labels that a run withholds, or those of test, must not change its weights."""

import numpy as np
import pytest

from mixmatch_jax.config import DataConfig
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.methods import IterativeSelfTraining
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.training.finetuning import label_split, train
from mixmatch_jax.training.finetuning_job import Round
from mixmatch_jax.training.starting_point import starting_classifier
from mixmatch_jax.weights.saved_model import load_model
from tests import tiny

# Drawing a group of each class would read the labels.
FEW_LABELS = DataConfig(labeled_count=12, every_class=False)


def with_hidden_labels_changed(config, data):
    kept = {example.id for example in label_split(config, data).labeled}
    for split in ("train", "test"):
        data = tiny.edited(data, split, lambda each: {} if each.id in kept else {"label": 0})
    return data


@pytest.mark.parametrize("method", [IterativeSelfTraining(anchor=5.0), "batch_self_training"])
def test_they_reach_neither_round_of_a_run(tmp_path, method):
    config, data = tiny.linear(method=method, data=FEW_LABELS, eval_every=5), tiny.clusters()
    train(config, tmp_path / "true", data)
    train(config, tmp_path / "changed", with_hidden_labels_changed(config, data))
    for part in ("first_round", ""):
        true, changed = (load_model(tmp_path / name / part).weights for name in ("true", "changed"))
        np.testing.assert_equal(true, changed)


def test_they_do_not_reach_the_head_that_fusion_starts_from(text_tower):
    model = Architecture(16, 2, 24, 0, 0, 1, backbone="two_towers", fusion="lxmert")
    config = tiny.linear(model=model, text_towers=str(text_tower), data=FEW_LABELS)
    data, towers = tiny.clusters(sentence=lambda index: "red"), Towers()

    def initial_weights(data):
        start = starting_classifier(config, data, towers)
        job = Round(config, start, data, label_split(config, data), towers).job()
        return {name: np.asarray(array) for name, array in job.initial_weights().items()}

    true = initial_weights(data)
    assert true["head/kernel"].any()
    np.testing.assert_equal(true, initial_weights(with_hidden_labels_changed(config, data)))
