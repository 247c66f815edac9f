"""With one cross layer, co_attention cannot reach a classifier's head."""

import dataclasses
from unittest import mock

import pytest

from mixmatch_jax.cli.main import run
from mixmatch_jax.config import PretrainConfig, TrainConfig
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model
from tests import tiny

IDLE = dataclasses.replace(tiny.ARCHITECTURE, co_attention=True)


@pytest.mark.parametrize(
    "config",
    [
        TrainConfig(model=IDLE),
        TrainConfig(model=dataclasses.replace(IDLE, backbone="two_towers", fusion="lxmert")),
        PretrainConfig(model=IDLE),
        StudyConfig(
            method="supervised",
            arms=(Arm("a", {"model.co_attention": True, "model.cross_layers": 1}),),
        ),
    ],
)
def test_it_is_refused(config):
    with pytest.raises(UserError, match="co_attention has no effect"):
        config.validate()


def test_masked_pretraining_reads_the_regions_and_may_have_it():
    PretrainConfig(model=IDLE, objective="masked").validate()


@pytest.mark.slow
def test_a_stored_run_that_has_it_resumes_loads_and_can_be_started_from(store, tmp_path):
    config = tiny.config(store, model=IDLE, method="supervised", checkpoint_every=5)
    with mock.patch.object(Architecture, "require_co_attention_has_effect", create=True):
        tiny.interrupted(config, tmp_path / "old")
    assert train(config, tmp_path / "old")["steps"] == 20
    assert load_model(tmp_path / "old").config.architecture == IDLE
    dataclasses.replace(config, init_from=str(tmp_path / "old")).validate()


def test_convert_refuses_it(text_tower, tmp_path, capsys):
    command = ["convert", f"--source={text_tower}", f"--output={tmp_path}/model", "--co_attention"]
    assert run([*command, "--layers=0,0,1"]) == 1
    assert "co_attention has no effect" in capsys.readouterr().err
