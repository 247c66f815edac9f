"""Times `predict` on one row at a time, beside the same towers in eager PyTorch.

    python -m benchmarks.single_predictions --model=models/fitted --table=table.csv

The model is one that `fit` made with its default towers. The peer takes a turn at every tenth row.
"""

import json
import os
import statistics
import sys

from absl import app, flags

from benchmarks.isolation import Process, isolated
from benchmarks.table_rows import read_rows
from benchmarks.turns import speedup, take_turns
from benchmarks.workload import worthwhile_dtypes

_MODEL = flags.DEFINE_string("model", None, "A folder from `fit`.", required=True)
_TABLE = flags.DEFINE_string("table", None, "With columns `sentence` and `image`.", required=True)
_CALLS = flags.DEFINE_integer("calls", 1000, "How many rows to predict.", lower_bound=30)
_PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python that has PyTorch.")
_WARM_UP, _PEER_EVERY = 20, 10


def main(_: list[str]) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    rows = read_rows(_TABLE.value)
    device = isolated("benchmarks.torch_side:describe_device", python=_PEER_PYTHON.value)
    with Process() as ours, Process(_PEER_PYTHON.value) as peer:
        ours.call("benchmarks.encoding_jax:SingleRows", os.path.abspath(_MODEL.value))
        siglip, _, minilm = ours.call("towers")
        dtypes = worthwhile_dtypes(device["matrix_flops"])
        peer.call("benchmarks.encoding_torch:SingleRows", siglip, minilm, dtypes, rows[0])
        own, paired, theirs, megabytes = [], [], [], []
        for index in range(_CALLS.value):
            row = rows[index % len(rows)]
            if index < _WARM_UP or index % _PEER_EVERY:
                own.append(ours.call("seconds", *row))
            else:
                turns = {
                    name: lambda side=side, row=row: side.call("seconds", *row)
                    for name, side in (("peer", peer), ("ours", ours))
                }
                times = take_turns(turns, 1)
                own, paired = own + times["ours"], paired + times["ours"]
                theirs += times["peer"]
            megabytes.append(round(ours.call("resident_megabytes")))
    settled = megabytes[_WARM_UP - 1 :]
    results = {
        "median_seconds": {"ours": statistics.median(own), "peer": statistics.median(theirs)},
        "speedup": str(speedup(paired, theirs)),
        "resident_megabytes": {
            f"after {_WARM_UP} calls": settled[0],
            "most": max(settled),
            "at every tenth of the calls": megabytes[:: -(len(megabytes) // 10)][::-1],
        },
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    app.run(main)
