"""Predictions that a run or a study keeps, so that resuming does not make them again."""

from collections.abc import Sequence

from etils import epath

from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.sources import Towers
from mixmatch_jax.errors import require
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.task import Label, label_from_json
from mixmatch_jax.training import run_folder
from mixmatch_jax.weights.saved_model import load_model


def predicted_once(
    path: epath.Path,
    model: epath.PathLike,
    dataset: Dataset,
    examples: Sequence[Example],
    precision: str,
    towers: Towers,
) -> list[Label]:
    """Each example's predicted label, kept in `path` so that it is never predicted again."""
    ids = [example.id for example in examples]
    if hosts.on_any_host(not path.exists()):
        probabilities = predict_examples(load_model(model), dataset, examples, precision, towers)
        run_folder.write_json(path, dict(zip(ids, dataset.task.decide(probabilities), strict=True)))
    kept = folders.read_json(path)
    require(
        kept.keys() == set(ids),
        f"The data has changed since {path} was written; restore it, or choose a new --workdir.",
    )
    return [label_from_json(kept[name]) for name in ids]
