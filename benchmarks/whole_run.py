"""Compares the `train` command's throughput with that of its compiled step alone.

    python -m benchmarks.whole_run --config=configs/nlvr_mixmatch.py --steps=1000

The bare step is timed before and after the command, on batches that are already on the device.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import jax
from absl import app, flags
from etils import epath

from mixmatch_jax.cli.config_flag import load_config
from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.runtime.allocator import request_huge_pages
from mixmatch_jax.training.compilation import cache_compilations, reuse_cuda_graphs
from mixmatch_jax.training.finetuning import label_split
from mixmatch_jax.training.finetuning_job import Round
from mixmatch_jax.training.metrics_log import read_rows
from mixmatch_jax.training.starting_point import starting_classifier

_CONFIG = flags.DEFINE_string("config", None, "A training config.", required=True)
_STEPS = flags.DEFINE_integer("steps", 1000, "The length of the run.", lower_bound=400)
_BARE_STEPS = 100


def _bare_rate(name: str, steps: int) -> float:
    reuse_cuda_graphs()
    cache_compilations()
    config = load_config(name, TrainConfig)
    config.steps = steps
    dataset = load_dataset(config.data.path)
    towers = Towers()
    model = starting_classifier(config, dataset, towers)
    job = Round(config, model, dataset, label_split(config, dataset), towers).job()
    state = job.learner.initial_state(job.sharding, job.initial_weights())
    step = job.learner.compile_step(job.sharding)
    batches = [job.sharding.put_batch(job.batches(index, 0, 1)) for index in range(_BARE_STEPS)]
    for batch in {batch.labeled.token_ids.shape: batch for batch in batches}.values():
        state, _ = jax.block_until_ready(step(state, batch))
    start = time.perf_counter()
    for batch in batches:
        state, _ = step(state, batch)
    jax.block_until_ready(state)
    return _BARE_STEPS / (time.perf_counter() - start)


def _command_rates() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as workdir:
        settings = [f"--config={_CONFIG.value}", f"--config.steps={_STEPS.value}"]
        start = time.time()
        log = subprocess.run(
            [sys.executable, "-m", "mixmatch_jax", "train", *settings, f"--workdir={workdir}"],
            env=os.environ | {"JAX_LOG_COMPILES": "1"},
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        end = time.time()
        # From the first evaluation on, all that recurs is in play and nothing is left to compile.
        first = next(row for row in read_rows(epath.Path(workdir)) if "dev_accuracy" in row)
        last = read_rows(epath.Path(workdir))[-1]
    return {
        "from_start_to_exit": _STEPS.value / (end - start),
        "after_first_evaluation": (last["step"] - first["step"]) / (last["time"] - first["time"]),
        "step_compilations": log.count("Compiling jit(step)"),
    }


def main(_: list[str]) -> None:
    request_huge_pages()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as fresh:
        before = fresh.submit(_bare_rate, _CONFIG.value, _STEPS.value).result()
        command = _command_rates()
        after = fresh.submit(_bare_rate, _CONFIG.value, _STEPS.value).result()
    print(json.dumps({"steps_per_second": {"bare": [before, after], **command}}, indent=2))


if __name__ == "__main__":
    app.run(main)
