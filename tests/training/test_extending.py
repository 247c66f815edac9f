"""A researcher's own method, optimizer and backbone, as docs/extending.md writes them."""

import dataclasses
import json
import re
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import mixmatch_jax
from mixmatch_jax.cli import main
from mixmatch_jax.cli.config_flag import load_config
from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig
from mixmatch_jax.errors import UserError
from mixmatch_jax.methods import Supervised
from mixmatch_jax.models import own_backbones
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import logits_of
from mixmatch_jax.study import run as studies
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.optimizer import bert_adam, rate_schedule
from mixmatch_jax.weights.saved_model import load_model
from tests import processes, tiny

EXAMPLES = re.findall(
    r"(?s)```python\n# (\w+)\.py\n(.*?)```", (processes.ROOT / "docs/extending.md").read_text()
)


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in EXAMPLES:
        (tmp_path / f"{name}.py").write_text(code)
    yield
    own_backbones.REGISTERED.clear()


def assert_resumes_exactly(config, folder, dataset=None):
    config = dataclasses.replace(config, checkpoint_every=5)
    result = train(config, folder / "unbroken", dataset)
    tiny.interrupted(config, folder / "resumed", dataset)
    assert (folder / "resumed/checkpoints/10").exists()
    assert train(config, folder / "resumed", dataset) == result
    weights = [load_model(folder / name).weights for name in ("unbroken", "resumed")]
    jax.tree.map(np.testing.assert_array_equal, *weights)
    return result


def small(example, store):
    config = load_config(f"{example}.py", TrainConfig)
    model = dataclasses.replace(tiny.ARCHITECTURE, backbone=config.model.backbone)
    data = DataConfig(str(store), labeled_fraction=0.5)
    return dataclasses.replace(config, model=model, data=data, steps=40, batch_size=8)


def test_a_method_resumes_and_is_recorded_under_its_own_name(tmp_path):
    method = runpy.run_path("entropy.py")["MinimumEntropy"]
    config, data = (
        tiny.linear(method=method(0.2), data=DataConfig(labeled_count=9)),
        tiny.clusters(),
    )
    result = assert_resumes_exactly(config, tmp_path, data)
    assert result["method"] == "minimum_entropy" and result["dev"]["accuracy"] > 0.9
    [unbroken], [resumed] = (tiny.metrics(tmp_path / name) for name in ("unbroken", "resumed"))
    assert resumed["entropy"] < unbroken["entropy"] < np.log(3)  # means since steps 10 and 0
    recorded = json.loads((tmp_path / "resumed/config.json").read_text())["methods"]
    assert recorded == {"minimum_entropy": {"weight": 0.2, "class": "MinimumEntropy"}}
    with pytest.raises(UserError, match=r"minimum_entropy.weight \(0.2 there, 0.3 here\)"):
        train(dataclasses.replace(config, method=method()), tmp_path / "resumed", data)


def test_flags_reach_an_own_methods_hyperparameters(store, tmp_path):
    flags = f"--config.data.path={store} --config.steps=2 --config.model.backbone=two_towers"
    flags += " --config.text_towers= --config.methods.minimum_entropy.weight=0.5"
    assert main.run(f"train --config=entropy.py --workdir=run {flags}".split()) == 0
    recorded = json.loads((tmp_path / "run/config.json").read_text())
    assert recorded["methods"]["minimum_entropy"]["weight"] == 0.5


def test_a_method_whose_hyperparameters_cannot_be_recorded_is_refused():
    class Undecorated(Supervised):
        weight: float = 1.0

    with pytest.raises(UserError, match="Decorate Undecorated"):
        TrainConfig(method=Undecorated()).validate()


@pytest.mark.slow
def test_an_optimizer_freezes_weights_and_resumes(store, tmp_path):
    config = small("lion", store)
    assert assert_resumes_exactly(config, tmp_path)["dev"]["accuracy"] > 0.85
    model = load_model(tmp_path / "resumed")
    start = tiny.blueprint(model.config).initial_weights(0)
    for name in ("encoder/word_embedder/words/table", "encoder/pooler/kernel"):
        assert (model.weights[name] == start[name]).all() == ("word_embedder" in name)


def test_an_optimizer_with_keys_and_flags_in_its_state_resumes_and_cannot_change(tmp_path):
    def config(rate):
        noisy = optax.chain(optax.add_noise(0.01, 0.5, key=1), optax.adam(rate))
        return tiny.linear(
            optimizer=OptimizerConfig(transformation=optax.apply_if_finite(noisy, 3))
        )

    assert_resumes_exactly(config(0.01), tmp_path, tiny.clusters())
    assert "learning_rate" not in tiny.metrics(tmp_path / "resumed")[0]
    assert train(config(0.01), tmp_path / "resumed", tiny.clusters())
    with pytest.raises(UserError, match=r"optimizer\.transformation has changed"):
        train(config(0.02), tmp_path / "resumed", tiny.clusters())


def test_bert_adam_leaves_a_weight_that_is_not_trained_as_it_is():
    class HalfFrozen:
        def trains(self, name):
            return name == "free"

    weights, config = {"free": jnp.ones(1), "frozen": jnp.ones(1)}, OptimizerConfig()
    adam = bert_adam(config, lambda step: 0.5, HalfFrozen())
    gradients = {"free": jnp.array([2.0]), "frozen": jnp.array([100.0])}
    updates, state = adam.update(gradients, adam.init(weights), weights)
    assert updates["frozen"] == 0
    assert state.moments["free"].first == pytest.approx(0.2)  # not clipped on the other's account
    assert updates["free"] == pytest.approx(-0.5 * (0.2 / (0.004**0.5 + 1e-6) + 0.01), rel=1e-5)


def test_a_single_step_has_the_peak_rate():
    assert rate_schedule(OptimizerConfig(0.5), steps=1, width=8)(0) == 0.5


@pytest.mark.slow
def test_a_backbone_resumes_and_opens_again_only_where_it_is_registered(store, tmp_path, capsys):
    result = assert_resumes_exactly(small("bag", store), tmp_path)
    assert result["dev"]["accuracy"] > 0.85
    own_backbones.REGISTERED.clear()
    (tmp_path / "resumed/bag.py").write_text("raise SystemExit")
    command = ["evaluate", "--model=resumed", f"--data={store}"]
    assert main.run(command) == 1
    assert "No backbone 'bag'" in capsys.readouterr().err
    assert main.run([*command, "--code=bag.py"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == result["dev"]["accuracy"]
    assert mixmatch_jax.load("resumed").classes == TRUTH_VALUES


def bag_config(name="bag"):
    sizes = dataclasses.replace(tiny.ARCHITECTURE, backbone=name)
    return ModelConfig(sizes, 50, tiny.FEATURE_SIZE, Task(TRUTH_VALUES, 2, True))


def test_stock_dropout_follows_the_key_and_is_off_without_one():
    runpy.run_path("bag.py")
    blueprints = [tiny.blueprint(bag_config(), Compute(dropout=rate)) for rate in (0.5, 0)]
    weights, inputs = blueprints[0].initial_weights(0), tiny.random_inputs(4)
    model, plain = (blueprint.bind(weights) for blueprint in blueprints)
    logits = jax.jit(logits_of)
    one, again, other = (logits(model, inputs, jax.random.key(seed)) for seed in (0, 0, 1))
    assert (one == again).all() and (one != other).any()
    np.testing.assert_array_equal(logits(model, inputs), logits(plain, inputs))
    assert (blueprints[0].initial_weights(1)["head/kernel"] != weights["head/kernel"]).all()
    with pytest.raises(UserError, match="do not fit the backbone's head/bias"):
        blueprints[0].bind(weights | {"head/bias": np.zeros(3)})


def test_running_statistics_are_refused():
    own_backbones.register_backbone("norm")(lambda _, __, rngs: nnx.BatchNorm(3, rngs=rngs))
    with pytest.raises(UserError, match=r"not weights.*mean, var"):
        tiny.blueprint(bag_config("norm"))


@pytest.mark.slow
def test_a_study_compares_all_three(tmp_path, monkeypatch):
    runpy.run_path("bag.py")
    method = runpy.run_path("entropy.py")["MinimumEntropy"]
    arms = (
        Arm("Lion", candidates=({"optimizer.transformation": optax.lion},)),
        Arm("entropy", {"method": method()}, ({"methods.minimum_entropy.weight": 0.1},)),
        Arm("bag", {"model.backbone": "bag", "model.width": 12}),
    )
    config = tiny.linear(StudyConfig, arms=arms, fractions=(0.5,), num_seeds=2)
    monkeypatch.setattr(studies, "load_dataset", lambda path: tiny.clusters())
    rows = studies.study(config, "study")["rows"]
    assert [row["uses_unlabeled"] for row in rows] == [False, True, False, False]
    assert rows[0]["chosen"] == {"optimizer.transformation": "lion"}
    assert all(row["test"] > 0.8 for row in rows)
