"""That the benchmark compares like with like. Nothing here asserts a speed."""

import itertools
import json
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest

from benchmarks import report, turns, workload
from benchmarks.isolation import Process
from mixmatch_jax.batch import Inputs
from mixmatch_jax.latent import recovery
from mixmatch_jax.latent.language import LanguageModel, framed_ids
from mixmatch_jax.latent.settings import InterpolationSettings
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.weights.gpt2 import load_gpt2
from tests import processes


def test_the_count_of_operations_is_close_to_the_compilers():
    sizes = workload.Sizes(768, 12, 3072, 1, 1, 3)
    blueprint = EncoderClassifier.blueprint(ModelConfig(Architecture(*sizes), 30_522, 2048))
    weights = {
        name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in blueprint.shapes.items()
    }
    inputs = Inputs(*list(workload.random_examples(2).values())[:5])
    compiled = (
        jax.jit(lambda w, x: features_of(blueprint.bind(w), x)).lower(weights, inputs).compile()
    )
    assert workload.needed_flops(sizes, "inference", 2) == pytest.approx(
        compiled.cost_analysis()["flops"], rel=0.05
    )


def test_speedups_pair_each_round_with_the_closest_peer():
    def speedups(*peers):
        usual = {"framework": "torch", "compiled": False, "paper": False}
        rows = [usual | row for row in ({"framework": "jax", "seconds": [1, 2, 4]}, *peers)]
        return report.with_speedups(rows)[0]["speedups"]

    eager, paper = {"seconds": [3, 8, 8]}, {"seconds": [5, 10, 20], "paper": True}
    assert speedups(eager, paper, {"seconds": [2, 6, 4], "compiled": True}) == {
        "best": (2, 1, 3),
        "eager": (3, 2, 4),
        "compiled": (2, 1, 3),
        "paper": (5, 5, 5),
    }
    assert speedups(eager, {"seconds": [], "compiled": True}) == {"eager": (3, 2, 4)}


def test_contenders_alternate_and_a_lost_one_is_left_out(monkeypatch):
    monkeypatch.setattr(turns, "REST_SECONDS", 0)
    clock = itertools.count().__next__
    with Process() as dying:
        contenders = {"a": clock, "lost": lambda: dying.call("os:_exit", 1), "b": clock}
        assert turns.take_turns(contenders, 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


def test_a_turn_does_not_count_the_slow_step_after_a_pause(monkeypatch):
    clock, costs = [0], iter([9, 3, 3, 7, 3])
    monkeypatch.setattr(turns, "time", mock.Mock(perf_counter=lambda: clock[0]))
    watch = turns.Stopwatch(lambda: clock.append(clock.pop() + next(costs)), lambda _: None)
    assert (watch.first_seconds, watch.steady_seconds()) == (9, 3)


@pytest.mark.slow
def test_the_whole_command_on_a_toy_model(tmp_path):
    flags = ["--model=toy", "--nocompile", "--rounds=1", f"--output={tmp_path / 'out.json'}"]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.train_step", *flags], cwd=processes.ROOT, check=True
    )
    results = json.loads((tmp_path / "out.json").read_text())
    compared = [row["task"] for row in results["rows"] if "best" in row["speedups"]]
    assert compared == list(workload.TASKS)


@pytest.mark.parametrize("copies", [1, 14], ids=["short row", "long row"])
def test_pytorchs_recovery_loop_takes_the_same_steps_as_ours(small_gpt2, copies):
    from benchmarks.recovery_torch import torch_descent  # the other tests need no PyTorch

    folder, settings = small_gpt2[1], InterpolationSettings(max_steps=4)
    model = LanguageModel(load_gpt2(folder))
    texts = framed_ids(model.saved, ["A dog", "café"] * copies)
    ours, theirs = (
        dict(recovery.fit_latents(texts, descend, latent_size=96, max_steps=4))
        for descend in (
            recovery.compiled_descent(model, settings),
            torch_descent(folder, "float32", settings, compiled=False),
        )
    )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-3), ours, theirs)
    assert np.abs(ours[0].latent).max() > 0.1
