"""Times the recovery of sentences from latents, here and with transformers' GPT-2.

    python -m benchmarks.recovery --sentences=data/corpora/nlvr2/data/dev.json --output=out.json

Both sides share the packing of sentences, the loss and the optimizer, so only the loop's
arithmetic differs. Rounding still changes how many steps a sentence takes, so the speed-up is
taken per real token and step. It leaves out compiling, which is listed apart.
"""

import collections
import json
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.isolation import isolated
from mixmatch_jax import folders
from mixmatch_jax.allocator import request_huge_pages
from mixmatch_jax.batch import PADDING, Packed
from mixmatch_jax.data.readers.sentences import read_sentences
from mixmatch_jax.latent import recovery
from mixmatch_jax.latent.language import LanguageModel, framed_ids
from mixmatch_jax.latent.settings import Settings
from mixmatch_jax.weights.gpt2 import DEFAULT_GPT2, load_gpt2


def measure(framework: str, dtype: str, model: str, sentences: list[str], steps: int) -> dict:
    saved = load_gpt2(model)
    texts, width = framed_ids(saved, sentences), saved.config.sizes.width
    settings = Settings(max_steps=steps)
    if framework == "jax":
        descend = recovery.compiled_descent(LanguageModel(saved, dtype), settings)
    else:
        from benchmarks.recovery_torch import torch_descent

        saved.weights.clear()
        descend = torch_descent(model, dtype, settings, compiled=framework == "torch compiled")
    totals: dict[str, float] = collections.defaultdict(float)
    lengths = set()

    def timed(text: Packed, fits: recovery.Fit) -> recovery.Fit:
        start = time.perf_counter()
        if len(text.ids) not in lengths:  # one throw-away step compiles this length
            lengths.add(len(text.ids))
            descend(text, fits._replace(steps=np.full_like(fits.steps, steps)))
            totals["warm_up_seconds"] += time.perf_counter() - start
            start = time.perf_counter()
        after = descend(text, fits)
        totals["seconds"] += time.perf_counter() - start
        used = text.sentences.max() + 1
        passes = 1 + (after.steps - fits.steps)[:used].min()
        totals["token_steps"] += int(passes * (text.sentences != PADDING).sum())
        return after

    fits = recovery.fit_latents(texts, timed, latent_size=width, max_steps=steps)
    reached = sum(bool(fit.reached) for _, fit in fits)
    rate = totals["token_steps"] / totals["seconds"]
    return {"name": f"{framework} {dtype}", "reached": reached, **totals, "per_second": rate}


def main(_: list[str]) -> None:
    values = flags.FLAGS
    request_huge_pages()
    pool = read_sentences(folders.as_path(values.sentences))
    sentences = random.Random(0).sample(pool, min(values.count, len(pool)))
    (device,) = isolated("benchmarks.torch_side:describe_device")
    rates = device["matrix_flops"]
    dtypes = [dtype for dtype in rates if rates[dtype] > max(rates.values()) / 2]
    rows: list[dict[str, Any]] = []
    for framework in ["jax", "torch", *["torch compiled"] * values.compile]:
        for dtype in dtypes:
            case = framework, dtype, values.model, sentences, values.max_steps
            (row,) = isolated("benchmarks.recovery:measure", *case)
            print(row)
            rows.append(row)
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
    flags.DEFINE_string("sentences", None, "A file to draw them from.", required=True)
    flags.DEFINE_string("output", None, "Where to write the JSON.", required=True)
    flags.DEFINE_string("model", DEFAULT_GPT2, "A Hub id or a Hugging Face folder.")
    flags.DEFINE_integer("count", 16, "How many sentences.")
    flags.DEFINE_integer("max_steps", Settings().max_steps, "For each sentence.")
    flags.DEFINE_bool("compile", True, "Also time PyTorch under torch.compile.")
    app.run(main)
