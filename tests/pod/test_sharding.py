import json
from types import SimpleNamespace

import numpy as np
import pytest

from mixmatch_jax import methods
from mixmatch_jax.errors import UserError
from tests import processes, tiny
from tests.pod import every_method
from tests.pod.inspect_step import learner

PMAP_METHODS = ("supervised", "softmatch")


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    return tmp_path_factory.mktemp("one")


@pytest.mark.parametrize(
    ("hosts", "devices", "mode", "names"),
    [
        pytest.param(2, 2, "sharded", ("mixmatch",), marks=pytest.mark.slow),
        pytest.param(1, 8, "sharded", tiny.QUICK_METHODS, marks=pytest.mark.slow),
        pytest.param(2, 2, "copied", tiny.QUICK_METHODS, marks=pytest.mark.slow),
        pytest.param(1, 8, "copied", methods.NAMES, marks=pytest.mark.exhaustive),
        pytest.param(1, 8, "sharded", methods.NAMES, marks=pytest.mark.exhaustive),
        pytest.param(2, 2, "copied", methods.NAMES, marks=pytest.mark.exhaustive),
    ],
)
def test_methods_give_what_one_device_gives(
    store, tmp_path, one_device, hosts, devices, mode, names
):
    every_method.train_each(store, one_device, "copied", *names)
    arguments = [store, tmp_path, mode, *names]
    processes.finish(every_method.__name__, arguments, logs=tmp_path, hosts=hosts, devices=devices)
    for name in names:
        rows, expected = (tiny.metrics(folder / name) for folder in (tmp_path, one_device))
        assert [row["step"] for row in rows] == list(range(1, 21))
        error = max(
            abs(row["loss"] - other["loss"]) for row, other in zip(rows, expected, strict=True)
        )
        print(f"{name}: {error:.1e}")
        assert error < 1e-4, name
        # 35 dev examples: padding counted, or an example lost, would change the scores.
        for key in ("dev_accuracy", "dev_consistency", "dev_predicted_share"):
            assert rows[-1][key] == expected[-1][key], name
    if hosts > 1:
        assert "labelled" in (tmp_path / "host-0.log").read_text()
        assert "labelled" not in (tmp_path / "host-1.log").read_text()


def inspect_step(logs, *names):
    processes.finish("tests.pod.inspect_step", names, logs=logs, devices=8)
    return json.loads((logs / "host-0.log").read_text().splitlines()[-1])


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    return inspect_step(tmp_path_factory.mktemp("facts"), "copied", "sharded", *PMAP_METHODS)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["copied", "sharded"])
def test_no_region_features_pass_between_devices(facts, mode):
    print(facts[mode])
    assert facts[mode]["sent"]
    assert not facts[mode]["sent_per_region"]


@pytest.mark.slow
def test_sharded_state_takes_an_eighth(facts):
    assert facts["copied"]["share_per_device"] == 1
    assert facts["sharded"]["share_per_device"] == pytest.approx(1 / 8, rel=0.02)


def assert_right_under_pmap(facts, names):
    for name in names:
        assert facts[name]["in_step"] and facts[name]["moved"], name
        if "pmap" in facts[name]:
            np.testing.assert_allclose(facts[name]["pmap"], facts[name]["jit"], rtol=1e-4)


@pytest.mark.slow
def test_the_step_runs_under_pmap(facts):
    assert_right_under_pmap(facts, PMAP_METHODS)


@pytest.mark.exhaustive
def test_every_methods_step_runs_under_pmap(tmp_path):
    names = [name for name in methods.NAMES if name not in ("flexmatch", "comatch", "simmatch")]
    assert_right_under_pmap(inspect_step(tmp_path, *names), names)


def test_pmap_refuses_a_method_with_a_state_for_each_row():
    with pytest.raises(UserError, match="pmap cannot average"):
        learner("flexmatch").step(SimpleNamespace(seed=0, step=0), None, axis_name="i")


@pytest.mark.slow
def test_saves_to_two_folders_share_no_barrier(tmp_path):
    """They overlap in a run, and JAX ends a host that waits twice at one barrier."""
    processes.finish("tests.pod.two_folders", [tmp_path], logs=tmp_path, hosts=2)
