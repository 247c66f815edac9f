"""That the benchmark compares like with like. Nothing here asserts a speed."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks import report, workload
from benchmarks.recovery_torch import torch_descent
from mixmatch_jax.batch import Inputs
from mixmatch_jax.latent import recovery
from mixmatch_jax.latent.language import LanguageModel, framed_ids
from mixmatch_jax.latent.settings import Settings
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.weights.gpt2 import load_gpt2
from tests import processes


def test_the_count_of_operations_is_close_to_the_compilers():
    sizes = workload.Sizes(768, 12, 3072, 1, 1, 3)
    blueprint = Classifier.blueprint(ModelConfig(Architecture(*sizes), 30_522, 2048))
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


def test_speedups_are_against_the_fastest_peer():
    def row(framework, seconds, **changes):
        usual = {"task": "mixmatch", "batch_size": 32, "compiled": False, "paper": False}
        return usual | {"framework": framework, "seconds": seconds} | changes

    rows = [
        row("jax", 2),
        row("torch", 5),
        row("torch", 3, compiled=True),
        row("torch", 9, paper=True),
    ]
    ratios = report.speedups([*rows, row("torch", 1, batch_size=256)], [])
    assert [ratios[name]["mixmatch"] for name in ratios] == [1.5, 2.5, 1.5, 4.5]
    assert not report.speedups(rows[:2], not_measured=rows[2:])["speedup"]


@pytest.mark.slow
def test_the_whole_command_on_a_toy_model(tmp_path):
    flags = ["--model=toy", "--nocompile", "--repeats=1", f"--output={tmp_path / 'out.json'}"]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.train_step", *flags], cwd=processes.ROOT, check=True
    )
    results = json.loads((tmp_path / "out.json").read_text())
    assert set(results["speedup"]) == set(workload.TASKS)
    assert not results["not_measured"]


@pytest.mark.parametrize("copies", [1, 14], ids=["short row", "long row"])
def test_pytorchs_recovery_loop_takes_the_same_steps_as_ours(small_gpt2, copies):
    folder, settings = small_gpt2[1], Settings(max_steps=4)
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
