import json

import numpy as np
import pytest

from mixmatch_jax import methods
from tests import processes, tiny


def train_every_method(store, folder, mode="copied", **cluster):
    processes.finish("tests.pod.every_method", [store, folder, mode], logs=folder, **cluster)
    return folder


@pytest.fixture(scope="module")
def one_device(store, tmp_path_factory):
    return train_every_method(store, tmp_path_factory.mktemp("one"))


@pytest.mark.parametrize(
    ("hosts", "devices", "mode"),
    [
        (1, 8, "sharded"),
        (2, 2, "copied"),
        pytest.param(1, 8, "copied", marks=pytest.mark.slow),
        pytest.param(2, 2, "sharded", marks=pytest.mark.slow),
    ],
)
def test_every_method_gives_what_one_device_gives(
    store, tmp_path, one_device, hosts, devices, mode
):
    train_every_method(store, tmp_path, mode, hosts=hosts, devices=devices)
    for name in methods.NAMES:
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


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    logs = tmp_path_factory.mktemp("facts")
    processes.finish("tests.pod.inspect_step", [], logs=logs, devices=8)
    return json.loads((logs / "host-0.log").read_text().splitlines()[-1])


@pytest.mark.parametrize("mode", ["copied", "sharded"])
def test_no_region_features_pass_between_devices(facts, mode):
    print(facts[mode])
    assert facts[mode]["sent"]
    assert not facts[mode]["sent_per_region"]


def test_sharded_state_takes_an_eighth(facts):
    assert facts["copied"]["share_per_device"] == 1
    assert facts["sharded"]["share_per_device"] == pytest.approx(1 / 8, rel=0.02)


@pytest.mark.parametrize("name", methods.NAMES)
def test_the_step_runs_under_pmap(facts, name):
    assert facts[name]["in_step"] and facts[name]["moved"]
    if name not in ("mixup", "mixmatch"):  # whose partners come from one device's rows
        np.testing.assert_allclose(facts[name]["pmap"], facts[name]["jit"], rtol=1e-4)
