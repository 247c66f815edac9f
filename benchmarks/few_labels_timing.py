"""Time and peak memory of learning from vectors, compilation included, on generated clusters.

python -m benchmarks.few_labels_timing --rows=4000,200000
"""

import json
import resource
import time

import jax
import numpy as np
from absl import app, flags

from benchmarks.isolation import isolated
from mixmatch_jax.heads.blocks import Block, Pools, chunks
from mixmatch_jax.heads.choosing import choose_rows
from mixmatch_jax.heads.learning import learn
from mixmatch_jax.task import KINDS, SINGLE, Task


def measure(rows: int, labels: int, classes: int, kind: str) -> dict[str, float]:
    """The blocks have the widths of the default towers."""
    jax.config.update("jax_enable_compilation_cache", False)
    random = np.random.default_rng(0)
    truth, numbers, blocks = random.integers(classes, size=rows), np.arange(rows), []
    for tower, width in (("picture", 768), ("text", 768), ("text", 384)):
        means, errors = random.standard_normal((2, classes, width), np.float32)
        vectors = random.standard_normal((rows, width), np.float32)
        for chunk in chunks(numbers):
            vectors[chunk] += 0.15 * means[truth[chunk]]
        blocks.append(Block(tower, vectors, means + 2 * errors))

    task = Task(tuple(map(str, range(classes))), 1, True, kind)
    times, pools = [time.perf_counter()], Pools()  # a session keeps them between rounds
    for count in (labels, labels + 40):
        learn(blocks, truth[:count].tolist() + [None] * (rows - count), numbers, task, pools=pools)
        times.append(time.perf_counter())
    choose_rows(blocks, 40, labeled=numbers < labels, pools=pools)
    times.append(time.perf_counter())
    steps = ("learn_seconds", "again_with_more_labels_seconds", "choose_40_rows_seconds")
    return {
        "rows": rows,
        **dict(zip(steps, np.diff(times).round(1).tolist(), strict=True)),
        "peak_gib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    for rows in map(int, settings.rows):
        target = "benchmarks.few_labels_timing:measure"
        found = isolated(target, rows, settings.labels, settings.classes, settings.kind)
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("rows", ["4000", "200000"], "The sizes of the tables.")
    flags.DEFINE_integer("labels", 120, "How many rows have a label.")
    flags.DEFINE_integer("classes", 30, "How many classes there are.")
    flags.DEFINE_enum("kind", SINGLE, list(KINDS), "The kind of task.")
    app.run(main)
