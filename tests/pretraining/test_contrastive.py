import dataclasses

import jax
import numpy as np
import pytest

from mixmatch_jax.config import DataConfig, OptimizerConfig, PretrainConfig
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.pretraining.contrastive import Contrastive, separate_features
from mixmatch_jax.pretraining.masked import Pairs
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.training.optimizer import global_norm
from tests import processes, tiny
from tests.pretraining import contrastive_by_hand


def test_by_hand_on_one_device():
    contrastive_by_hand.check(devices=1)


def test_by_hand_on_several_devices(tmp_path):
    processes.finish(contrastive_by_hand.__name__, [4], logs=tmp_path, devices=4)


@pytest.mark.parametrize("backbone", tiny.BACKBONES)
def test_neither_modality_sees_the_other(backbone):
    blueprint = EncoderClassifier.blueprint(
        ModelConfig(tiny.BACKBONES[backbone], 50, tiny.FEATURE_SIZE)
    )
    model, key = blueprint.bind(blueprint.initial_weights(0)), jax.random.key(0)
    first, other = tiny.random_inputs(2), tiny.random_inputs(2, seed=1)
    other.token_ids[:, 0] = first.token_ids[:, 0]  # every sentence starts with [CLS]
    mixed = first._make([*first[:2], *other[2:]])
    first, other, mixed = (jax.jit(separate_features)(model, x, key) for x in (first, other, mixed))
    np.testing.assert_allclose(mixed[0], first[0], atol=1e-6)
    np.testing.assert_allclose(mixed[1], other[1], atol=1e-6)
    assert not np.allclose(first[0], other[0]) and not np.allclose(first[1], other[1])


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"objective": "contrastive"}, "accuracy"),
        pytest.param(
            {"objective": "masked", "contrastive_weight": 1.0},
            "contrastive_accuracy",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_it_learns_which_sentence_goes_with_which_images(tmp_path, settings, metric):
    def describe(splits):
        for row in (row for split in splits.values() for row in split):
            row["sentence"] = f"It is {row.pop('label')}."

    config = PretrainConfig(
        data=DataConfig(str(tiny.make_store(tmp_path, describe))),
        model=tiny.BACKBONES["single_stream"],
        optimizer=OptimizerConfig(3e-3),
        steps=100,
        batch_size=16,
        **settings,
    )
    assert pretrain(config, tmp_path / "run")["dev"][metric] > 0.6  # chance is 1 in 9


@pytest.mark.slow
def test_a_new_object_encoder_gets_a_gradient_of_ordinary_size():
    sizes = dataclasses.replace(tiny.ARCHITECTURE, object_layers=2)
    blueprint = EncoderClassifier.blueprint(ModelConfig(sizes, 50, tiny.FEATURE_SIZE))

    def loss(weights):
        model, key = blueprint.bind(weights), jax.random.key(0)
        return Contrastive(0.1).loss(model, model, {}, Pairs(tiny.random_inputs(4)), 0, key).loss

    assert 0 < global_norm(jax.jit(jax.grad(loss))(blueprint.initial_weights(0))) < 1000


def test_microbatches_would_shrink_the_batch_that_it_compares():
    with pytest.raises(UserError, match="compares a whole batch"):
        PretrainConfig(contrastive_weight=1, optimizer=OptimizerConfig(microbatches=2)).validate()
