"""Prepares generated features in the real format, and times one epoch of batches from disk.

    python -m benchmarks.input_pipeline --gigabytes=4 --scratch=FOLDER

FOLDER needs twice that much free space. Each stage runs in a process of its own.
"""

import base64
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.workload import FEATURES, REGIONS, peak_resident_bytes
from mixmatch_jax.data.batching.batches import Sampler, TrainingBatches
from mixmatch_jax.data.batching.loaders import TokenLoader
from mixmatch_jax.data.batching.tokenization import word_tokenizer
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.runtime.allocator import request_huge_pages
from mixmatch_jax.runtime.prefetch import prefetch

_GIGABYTES = flags.DEFINE_float("gigabytes", 4, "The size of the TSV file.", lower_bound=0.1)
_SCRATCH = flags.DEFINE_string("scratch", None, "Where to write. Unset, the temporary folder.")
_BATCH_SIZE = 32
_SENTENCE = "The left image shows twice as many dogs as the right image."


def write_features(path: Path, image_ids: list[str]) -> None:
    """Random features in the ten-column obj36 format."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for image_id in image_ids:
            boxes = np.sort(480 * rng.random((REGIONS, 4), np.float32))
            features = rng.random((REGIONS, FEATURES), np.float32)
            classes = [np.zeros(REGIONS, np.int64), np.ones(REGIONS, np.float32)] * 2
            *detections, boxes, features = map(base64.b64encode, [*classes, boxes, features])
            cells = [
                image_id.encode(),
                b"480",
                b"640",
                *detections,
                b"%d" % REGIONS,
                boxes,
                features,
            ]
            file.write(b"\t".join(cells) + b"\n")


def _generate(folder: Path, gigabytes: float) -> None:
    pairs = round(gigabytes * 1e9 / (2 * REGIONS * FEATURES * 4 * 4 / 3))
    stems = [f"train-{pair // 4}-{pair % 4}" for pair in range(pairs)]
    rows = ({"identifier": f"{stem}-0", "sentence": _SENTENCE, "label": "True"} for stem in stems)
    (folder / "train.json").write_text("\n".join(map(json.dumps, rows)))
    write_features(folder / "train.tsv", [f"{stem}-img{side}" for stem in stems for side in (0, 1)])


def _prepare(folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    prepare("nlvr2", folder, folder / "store", Options(features=folder))
    return {"seconds": time.perf_counter() - start, "peak_bytes": peak_resident_bytes()}


def _read(folder: Path) -> dict[str, float]:
    dataset = open_store(folder / "store")
    examples = dataset.split("train")
    loader = TokenLoader(
        Rows.of_store(examples, dataset),
        word_tokenizer([_SENTENCE], 1),
        max_tokens=None,
        max_positions=512,
    )
    batches = TrainingBatches(Sampler(loader, _BATCH_SIZE, (0,)), np.ones_like)

    def epoch() -> float:
        start = time.perf_counter()
        steps = range(-(-len(loader) // _BATCH_SIZE))
        return sum(len(batch.labels) for batch in prefetch(batches, steps)) / (
            time.perf_counter() - start
        )

    os.sync()
    for shard in (folder / "store").rglob("*.array_record-*"):
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return {
        "examples_per_second_uncached": epoch(),
        "examples_per_second_cached": epoch(),
        "peak_bytes": peak_resident_bytes(),
    }


def main(_: list[str]) -> None:
    request_huge_pages()
    with (
        tempfile.TemporaryDirectory(dir=_SCRATCH.value) as scratch,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh,
    ):
        folder = Path(scratch)
        _generate(folder, _GIGABYTES.value)
        results = {
            "tsv_bytes": (folder / "train.tsv").stat().st_size,
            "prepare": fresh.submit(_prepare, folder).result(),
            "epoch": fresh.submit(_read, folder).result(),
        }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    app.run(main)
