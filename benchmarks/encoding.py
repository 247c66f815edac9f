"""Times SigLIP's two towers on a table's rows, here and in transformers, taking turns.

    python -m benchmarks.encoding --table=table.csv --output=results.json

The table has the columns `sentence` and `image`. All sides start from the files, and ours has its
default precision. From start to exit, each run finds the weights downloaded, and nothing else in
any cache.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from huggingface_hub import constants

from benchmarks.isolation import ROOT, Process, isolated
from benchmarks.table_rows import read_rows, write_rows
from benchmarks.turns import Spread, speedup, take_turns, timed
from benchmarks.workload import worthwhile_dtypes
from mixmatch_jax.runtime.allocator import request_huge_pages

_TABLE = flags.DEFINE_string(
    "table", None, "A CSV file with the columns sentence and image.", required=True
)
_OUTPUT = flags.DEFINE_string("output", None, "Where to write the JSON.", required=True)
_MODEL = flags.DEFINE_string("model", "google/siglip-base-patch16-224", "A SigLIP checkpoint.")
_ROWS = flags.DEFINE_integer("rows", 600, "Rows to encode from start to exit.")
_RUNS = flags.DEFINE_integer("runs", 3, "How often to time the whole command.", lower_bound=0)
_TURN_ROWS = flags.DEFINE_integer("turn_rows", 32, "Rows per turn in steady state.")
_ROUNDS = flags.DEFINE_integer(
    "rounds", 5, "Timed turns per contender in steady state.", lower_bound=0
)
_COMPILE = flags.DEFINE_bool("compile", True, "In steady state, also time torch.compile.")
_RUNTIMES = flags.DEFINE_list(
    "runtimes", [], "In steady state, also these: onnxruntime:int8, openvino:bfloat16 or the like."
)
_PYTHONS = flags.DEFINE_list(
    "python", [sys.executable], "The Python executables to time this project under."
)
_PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python that has PyTorch.")

Rows = list[tuple[str, str]]
Times = dict[str, list[float]]
Vectors = dict[str, np.ndarray]
Sides = dict[str, tuple[str, str]]
"""Each contender's Python and dtype, by its name, which starts with its framework's."""


def steady_state(rows: Rows, sides: Sides) -> dict[str, Times]:
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, (python, dtype) in sides.items():
            framework = name.split()[0]
            for compiled in [(), (True,)][: 2 if framework == "torch" and _COMPILE.value else 1]:
                process = stack.enter_context(Process(python))
                target = f"benchmarks.encoding_{framework}:Siglip"
                process.call(target, _MODEL.value, dtype, *compiled)
                processes[name + " compiled" * len(compiled)] = process
        for runtime, dtype in (each.split(":") for each in _RUNTIMES.value):
            processes[f"{runtime} {dtype}"] = stack.enter_context(Process(_PEER_PYTHON.value))
            target = "benchmarks.encoding_runtimes:Siglip"
            processes[f"{runtime} {dtype}"].call(target, _MODEL.value, dtype, runtime)
        times = {}
        for kind, items in zip(("sentences", "pictures"), zip(*rows, strict=True), strict=True):
            turns = {
                name: functools.partial(process.call, "seconds", kind, items)
                for name, process in processes.items()
            }
            for warm_up in turns.values():
                warm_up()
            times[kind] = take_turns(turns, _ROUNDS.value)
    both = {n: np.add(*(each[n] for each in times.values())).tolist() for n in processes}
    return times | {"rows": both}


def start_to_exit(rows: Rows, sides: Sides, vectors: Vectors) -> dict[str, Times]:
    """Also puts each contender's vectors into `vectors`."""

    def run(name: str) -> float:
        (python, dtype), model = sides[name], _MODEL.value
        with tempfile.TemporaryDirectory() as folder:
            table, output = Path(folder, "table.csv"), Path(folder, "vectors.npz")
            write_rows(table, rows)
            command = ["benchmarks.encoding_torch", table, model, dtype, output]
            if name.startswith("jax"):
                command = ["mixmatch_jax", "embed", f"--table={table}", f"--output={output}"]
                command += [f"--extractor={model}", f"--text_towers={model}"]
            cold = os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": constants.HF_HOME}
            seconds = timed(
                lambda: subprocess.run([python, "-m", *command], cwd=ROOT, env=cold, check=True)
            )
            vectors[name] = np.load(output)["vectors"]
        return seconds

    times = take_turns({name: functools.partial(run, name) for name in sides}, _RUNS.value)
    return {"start to exit": times}


def check_alike(vectors: Vectors) -> None:
    first, *others = (each / np.linalg.norm(each, axis=1)[:, None] for each in vectors.values())
    cosines = np.min([(first * other).sum(1) for other in others], axis=0)
    if unlike := np.flatnonzero(cosines < 0.99).tolist():
        raise SystemExit(
            f"The contenders' vectors differ in rows {unlike}: the lowest cosine is "
            f"{cosines.min():.3f}, and the mean {cosines.mean():.4f}."
        )


def summary(times: Times) -> dict[str, Any]:
    """Each contender's time over that of the first of ours."""
    ours = next(iter(times.values()))
    return {"seconds": times, "speedups": {name: speedup(ours, times[name]) for name in times}}


def main(_: list[str]) -> None:
    request_huge_pages()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    sides: Sides = {}
    for python in _PYTHONS.value:
        device = isolated("benchmarks.jax_side:describe_device", python=python)
        sides[f"jax {device['version']}"] = python, "auto"
    device = isolated("benchmarks.torch_side:describe_device", python=_PEER_PYTHON.value)
    for dtype in worthwhile_dtypes(device["matrix_flops"]):
        sides[f"torch {device['version']} {dtype}"] = _PEER_PYTHON.value, dtype
    rows, results = read_rows(_TABLE.value), {}
    vectors: Vectors = {}
    for measure, count, turns in (
        (steady_state, _TURN_ROWS.value, _ROUNDS.value),
        (functools.partial(start_to_exit, vectors=vectors), _ROWS.value, _RUNS.value),
    ):
        for kind, times in measure(rows[:count], sides).items() if turns else ():
            results[kind] = {"rows": len(rows[:count]), **summary(times)}
            for name, seconds in times.items():
                ratio = results[kind]["speedups"][name]
                print(f"| {kind} | {name} | {Spread.of(seconds)} | {ratio} |", flush=True)
            Path(_OUTPUT.value).write_text(json.dumps(results, indent=2) + "\n")
    if vectors:  # last, so that the times are not lost
        check_alike(vectors)


if __name__ == "__main__":
    app.run(main)
