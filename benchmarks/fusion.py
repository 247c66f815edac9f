"""Compares fusion with the pooled head that it starts from, and checks that it uses the picture.

    python -m benchmarks.fusion --store=data/rooms --workdir=runs/rooms_fusion

It trains `configs/fusion.py` on all the labels, and scores the store's test split.
"""

import dataclasses
from pathlib import Path

import numpy as np
from absl import app, flags, logging

from mixmatch_jax.configs import fusion
from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.store import open_store
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.models.fusion import FUSION
from mixmatch_jax.study.summary import paired_difference
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model

_STORE = flags.DEFINE_string(
    "store", None, "A store prepared with --grid and --views.", required=True
)
_WORKDIR = flags.DEFINE_string("workdir", None, "Where to keep the runs.", required=True)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many runs to train.", lower_bound=2)


def with_other_pictures(examples: list[Example], seed: int) -> list[Example]:
    others = np.random.default_rng(seed).permutation(len(examples))
    pairs = zip(examples, others, strict=True)
    return [dataclasses.replace(each, images=examples[other].images) for each, other in pairs]


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every step of saving
    data, towers = open_store(_STORE.value), Towers()
    test = [example for example in data.split("test") if example.label is not None]
    labels, right = [example.label for example in test], dict[str, list[np.ndarray]]()
    for seed in range(_SEEDS.value):
        config, folder = fusion.get_config(), Path(_WORKDIR.value, f"seed{seed}")
        config.seed = seed
        train(config, folder, data, towers)
        for name in ("fusion", "pooled head"):
            for shuffled in (False, True):
                model = load_model(folder)
                if name == "pooled head":  # it is not trained, and fusion only adds to its logits
                    for part in (f"{FUSION}head/output/{leaf}" for leaf in ("kernel", "bias")):
                        model.weights[part] = np.zeros_like(model.weights[part])
                rows = with_other_pictures(test, seed) if shuffled else test
                decisions = data.task.decide(predict_examples(model, data, rows, towers=towers))
                title = name + ", pictures shuffled" * shuffled
                right.setdefault(title, []).append(data.task.credit(labels, decisions))

    print("| model | test | by seed | over the head (95% interval) |\n|---|---|---|---|")
    head, groups = np.array(right["pooled head"]), [example.group for example in test]
    for title, rows in right.items():
        gain, (low, high) = paired_difference(np.array(rows), head, groups)
        seeds = ", ".join(f"{100 * each.mean():.1f}" for each in rows)
        comparison = f"{100 * gain:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
        print(f"| {title} | {100 * np.mean(rows):.1f} | {seeds} | {comparison} |")


if __name__ == "__main__":
    app.run(main)
