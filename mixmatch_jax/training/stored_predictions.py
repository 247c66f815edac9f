"""Predictions that a run or a study keeps, so that resuming does not make them again."""

from collections.abc import Sequence

import numpy as np
from etils import epath
from jaxtyping import Int

from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.sentence_vectors import TextTowers
from mixmatch_jax.errors import require
from mixmatch_jax.inference.batched import predict_examples
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.training import run_folder
from mixmatch_jax.weights.saved_model import load_model


def predicted_once(
    path: epath.Path,
    model: epath.PathLike,
    dataset: Dataset,
    examples: Sequence[Example],
    precision: str,
    towers: TextTowers,
) -> Int[np.ndarray, " examples"]:
    """Each example's predicted class, kept in `path` so that it is never predicted again."""
    ids = [example.id for example in examples]
    if hosts.on_any_host(not path.exists()):
        classes = predict_examples(load_model(model), dataset, examples, precision, towers).argmax(
            -1
        )
        run_folder.write_json(path, dict(zip(ids, classes.tolist(), strict=True)))
    kept = folders.read_json(path)
    require(kept.keys() == set(ids), f"The data has changed since {path} was written; start anew.")
    return np.array([kept[name] for name in ids])
