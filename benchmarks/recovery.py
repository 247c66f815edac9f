"""Times the recovery of sentences from latents, here and with transformers' GPT-2.

    python -m benchmarks.recovery --sentences=data/corpora/nlvr2/data/dev.json --output=out.json

Both sides share the packing of sentences, the loss and the optimizer, so only the loop's
arithmetic differs. Rounding still changes how many steps a sentence takes, so the speed-up is
taken per real token and step. It leaves out compiling, which is listed apart.
"""

import collections
import json
import os
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.isolation import isolated
from benchmarks.recovery_torch import torch_descent
from benchmarks.turns import REST_SECONDS
from benchmarks.workload import worthwhile_dtypes
from mixmatch_jax.batch import PADDING, Packed
from mixmatch_jax.data.batching.packing import Ids
from mixmatch_jax.data.readers.sentences import read_sentences
from mixmatch_jax.latent import recovery
from mixmatch_jax.latent.language import LanguageModel, framed_ids
from mixmatch_jax.latent.settings import InterpolationSettings
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.allocator import request_huge_pages
from mixmatch_jax.weights.gpt2 import DEFAULT_GPT2, load_gpt2


class Timed:
    """Wraps a gradient descent, and counts its steps and seconds."""

    def __init__(self, descend: recovery.Descent, max_steps: int) -> None:
        self.descend, self.max_steps = descend, max_steps
        self.totals: dict[str, float] = collections.defaultdict(float)
        self.lengths: set[int] = set()

    def __call__(self, text: Packed, fits: recovery.LatentFit) -> recovery.LatentFit:
        if len(text.ids) not in self.lengths:  # one throw-away step compiles this length
            self.lengths.add(len(text.ids))
            start = time.perf_counter()
            self.descend(text, fits._replace(steps=np.full_like(fits.steps, self.max_steps)))
            self.totals["warm_up_seconds"] += time.perf_counter() - start
        time.sleep(REST_SECONDS)
        start = time.perf_counter()
        after = self.descend(text, fits)
        self.totals["seconds"] += time.perf_counter() - start
        passes = 1 + (after.steps - fits.steps)[: text.sentences.max() + 1].min()
        self.totals["token_steps"] += int(passes * (text.sentences != PADDING).sum())
        return after


def measure(
    descents: dict[str, recovery.Descent], texts: list[Ids], width: int, max_steps: int
) -> list[dict[str, Any]]:
    """The contenders take turns, a finished sentence each, so that all meet the same drift."""
    timed = {name: Timed(descend, max_steps) for name, descend in descents.items()}
    runs = [
        recovery.fit_latents(texts, each, latent_size=width, max_steps=max_steps)
        for each in timed.values()
    ]
    reached = np.sum([[fit.reached for _, fit in turn] for turn in zip(*runs, strict=True)], 0)
    return [
        {
            "name": name,
            "reached": int(count),
            **each.totals,
            "per_second": each.totals["token_steps"] / each.totals["seconds"],
        }
        for (name, each), count in zip(timed.items(), reached, strict=True)
    ]


def contest(
    model: str, dtypes: list[str], sentences: list[str], max_steps: int, compiled: bool
) -> list[dict[str, Any]]:
    saved, settings = load_gpt2(model), InterpolationSettings(max_steps=max_steps)
    descents = {}
    for dtype in dtypes:
        descents[f"jax {dtype}"] = recovery.compiled_descent(LanguageModel(saved, dtype), settings)
        descents[f"torch {dtype}"] = torch_descent(model, dtype, settings, compiled=False)
        if compiled:
            descents[f"torch compiled {dtype}"] = torch_descent(
                model, dtype, settings, compiled=True
            )
    return measure(descents, framed_ids(saved, sentences), saved.config.sizes.width, max_steps)


def main(_: list[str]) -> None:
    values = flags.FLAGS
    request_huge_pages()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    pool = read_sentences(folders.as_path(values.sentences))
    sentences = random.Random(0).sample(pool, min(values.count, len(pool)))
    device = isolated("benchmarks.torch_side:describe_device")
    dtypes = worthwhile_dtypes(device["matrix_flops"])
    case = values.model, dtypes, sentences, values.max_steps, values.compile
    rows = isolated("benchmarks.recovery:contest", *case)
    print(*rows, sep="\n")
    enough = 0.9 * max(row["reached"] for row in rows)  # a precision that fails does not count
    ours, theirs = (
        max(
            row["per_second"]
            for row in rows
            if row["reached"] >= enough and row["name"].startswith(side)
        )
        for side in ("jax", "torch")
    )
    print(f"Speed-up over PyTorch's best: {ours / theirs:.2f}")
    results = {"device": device, "rows": rows, "speedup": ours / theirs}
    Path(values.output).write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    flags.DEFINE_string("sentences", None, "A file of sentences to sample from.", required=True)
    flags.DEFINE_string("output", None, "Where to write the JSON.", required=True)
    flags.DEFINE_string("model", DEFAULT_GPT2, "A Hub id or a Hugging Face folder.")
    flags.DEFINE_integer("count", 16, "How many sentences to recover.")
    flags.DEFINE_integer(
        "max_steps", InterpolationSettings().max_steps, "The limit on the steps for each sentence."
    )
    flags.DEFINE_bool("compile", True, "Also time PyTorch under torch.compile.")
    app.run(main)
