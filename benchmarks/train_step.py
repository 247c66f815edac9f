"""Times this project and transformers' LXMERT on the same shapes, each in its own process.

    python -m benchmarks.train_step --output=results.json

It needs no network. With a GPU it runs there, at batch 32 and 256.
"""

import dataclasses
import json
import os
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import app, flags

from benchmarks.isolation import isolated
from benchmarks.report import as_table, speedups
from benchmarks.workload import MODELS, TASKS, Case, needed_flops
from mixmatch_jax.runtime.allocator import request_huge_pages

_OUTPUT = flags.DEFINE_string("output", None, "Where to write the JSON.", required=True)
_MODEL = flags.DEFINE_enum("model", "full", list(MODELS), "toy only checks that all of it runs.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "Timed samples per row.", lower_bound=1)
_COMPILE = flags.DEFINE_bool("compile", True, "Also time PyTorch under torch.compile.")
_BUDGET = flags.DEFINE_integer(
    "budget", None, "Seconds after which rows are given up. Unset, 570 on a GPU and no limit else."
)


def cases(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[Case]:
    """In order of importance, since a budget may cut the list short."""
    on_gpu = ours["platform"] == "gpu"
    rates = theirs["matrix_flops"]
    # Where bfloat16 products run at under half the rate of float32's, no step can gain from them.
    dtypes = [dtype for dtype in rates if rates[dtype] > max(rates.values()) / 2]
    base = Case("jax", ours["default_dtype"], TASKS, 32, _MODEL.value, _REPEATS.value)
    peer = dataclasses.replace(base, framework="torch", dtype=max(rates, key=rates.get))
    yield base
    yield from (dataclasses.replace(peer, dtype=dtype) for dtype in dtypes)
    yield dataclasses.replace(peer, dtype="float32", tasks=("mixmatch",), paper=True)
    if on_gpu:
        yield dataclasses.replace(base, batch_size=256)
    if _COMPILE.value:
        yield dataclasses.replace(peer, compiled=True)
    if on_gpu:
        yield dataclasses.replace(peer, batch_size=256)


def main(_: list[str]) -> None:
    start = time.monotonic()
    request_huge_pages()  # as our commands do, and for the peer as well
    (ours,), (theirs,) = (
        isolated(f"benchmarks.{name}_side:describe_device") for name in ("jax", "torch")
    )
    if (ours["platform"] == "cpu") != (theirs["platform"] == "cpu"):
        raise SystemExit(f"JAX runs on {ours['platform']} and PyTorch on {theirs['platform']}.")
    budget = _BUDGET.value or (570 if ours["platform"] == "gpu" else None)

    def seconds_left() -> float | None:
        return budget and max(0, budget - (time.monotonic() - start))

    machine = {"processor": platform.machine(), "cores": os.cpu_count()}
    results: dict[str, Any] = {"machine": machine, "jax": ours, "torch": theirs, "rows": []}
    results["not_measured"] = []
    planned = list(cases(ours, theirs))
    if ours["platform"] == "cpu":  # with no budget to keep, each row gets a memory peak of its own
        # By task, so that the rows to be compared are close in time on a machine that drifts.
        planned = [
            dataclasses.replace(c, tasks=(t,)) for t in TASKS for c in planned if t in c.tasks
        ]
    for case in planned:
        side = isolated(f"benchmarks.{case.framework}_side:run", case, seconds_left=seconds_left)
        timings = dict(side) if seconds_left() != 0 else {}
        rate = max(each["matrix_flops"][case.dtype] for each in (ours, theirs))
        for task in case.tasks:
            row = {"name": case.name, "task": task, **dataclasses.asdict(case)}
            del row["tasks"]
            if task not in timings:
                results["not_measured"].append(row)
                continue
            flops = needed_flops(MODELS[case.model], task, case.batch_size)
            share = flops / timings[task]["seconds"] / rate
            results["rows"].append(row | timings[task] | {"share_of_matrix_rate": share})
        results |= speedups(results["rows"], results["not_measured"])
        Path(_OUTPUT.value).write_text(json.dumps(results, indent=2) + "\n")
    print(as_table(results))


if __name__ == "__main__":
    app.run(main)
