"""The one forward pass, over any loader and on all devices and hosts."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.data.batching.loaders import NO_AUGMENTATION, Augmentation, Loader
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import Diverged, UserError, require
from mixmatch_jax.models.blueprint import Blueprint, Weights
from mixmatch_jax.models.config import Compute, ModelConfig, require_same_features
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.ops import next_power_of_two
from mixmatch_jax.runtime import hosts
from mixmatch_jax.runtime.precision import compute_dtype, float_precision
from mixmatch_jax.runtime.prefetch import one_ahead, prefetch
from mixmatch_jax.runtime.progress import progress_bar
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.task import Task
from mixmatch_jax.weights.saved_model import SavedModel

logger = logging.getLogger(__name__)

_ROWS_PER_DEVICE = 32


class Outputs(NamedTuple):
    """A model's results for some rows. `features` are the vectors that its head reads."""

    probabilities: Float[np.ndarray, "rows classes"]
    features: Float[np.ndarray, "rows width"]


class Predictor:
    """A compiled forward pass that can be reused with any weights. Every host gets all results.

    Batches are padded to a few shapes, since each costs a compilation. Without `with_features`,
    the features have no columns.
    """

    def __init__(
        self, blueprint: Blueprint, sharding: Sharding, task: Task, with_features: bool = False
    ) -> None:
        def forward(weights: Weights, inputs: Any) -> tuple[Array, Array]:
            model = blueprint.bind(sharding.gathered(weights))
            features = features_of(model, inputs)
            probabilities = task.probabilities(model.classify(features))
            if not with_features:
                return probabilities, probabilities[:, :0]
            # A row with any number of images has a vector for each, which the head sums.
            summed = not task.ordered and features.ndim == 3
            vectors = features.sum(1) if summed else jax.lax.collapse(features, 1)
            return probabilities, vectors.astype(np.float32)

        self.forward = sharding.jit(forward, out_shardings=sharding.replicated)
        self.blueprint, self.sharding = blueprint, sharding

    @classmethod
    def of(
        cls, model: SavedModel, precision: str, sharding: Sharding, **settings: bool
    ) -> "Predictor":
        dtype = compute_dtype(float_precision(precision), model.config.architecture.width)
        blueprint = backbone_of(model.config).blueprint(model.config, Compute(dtype, dropout=0))
        return cls(blueprint, sharding, task_of(model), **settings)

    def outputs(self, weights: Weights, loader: Loader) -> Outputs:
        """The results for every row, in the loader's order."""
        sharding, count = self.sharding, len(loader)
        size = sharding.mesh.size * (1 if count <= 2 else _ROWS_PER_DEVICE)
        by_length = np.argsort(loader.lengths, kind="stable")
        batches = np.pad(by_length, (0, -count % size), "edge").reshape(-1, size)

        def load(rows: np.ndarray) -> Any:
            length = _padded_length(int(loader.lengths[rows].max()), loader.limit)
            return sharding.put_batch(loader.inputs(sharding.own_rows(rows), length))

        weights, results = self.blueprint.for_inference(weights), list[np.ndarray]()
        with contextlib.closing(prefetch(load, batches)) as loaded:
            quiet = not hosts.is_primary()
            bar = progress_bar(
                loaded, "predict", len(batches), leave=False, delay=10, disable=quiet
            )
            started = (self.forward(weights, inputs) for inputs in bar)
            for rows, parts in zip(batches, one_ahead(started), strict=True):
                results = results or [np.empty((count, p.shape[1]), np.float32) for p in parts]
                for result, part in zip(results, jax.device_get(parts), strict=True):
                    result[rows] = part
        if not np.isfinite(results[0]).all():
            raise Diverged("The model's predictions are not finite")
        return Outputs(*results)


def _padded_length(tokens: int, limit: int | None) -> int:
    length = 16 * -(-tokens // 16) if tokens <= 64 else next_power_of_two(tokens)
    return min(length, limit or length)


def loader_for(
    model: SavedModel,
    examples: Sequence[Example],
    dataset: Dataset,
    name: str,
    towers: Towers | None = None,
    augmentation: Augmentation = NO_AUGMENTATION,
) -> Loader:
    """The loader of a store's examples. It logs how many of these `name` sentences are cut."""
    rows = Rows.of_store(examples, dataset)
    loader = backbone_of(model.config).inputs(model, rows, towers or Towers(), augmentation)
    if loader.num_cut:
        logger.info(
            f"A limit of {model.max_tokens} tokens cuts {loader.num_cut:,} of "
            f"{len(loader):,} {name} sentences ({loader.num_cut / len(loader):.1%})."
        )
    return loader


def task_of(model: SavedModel[ModelConfig]) -> Task:
    """The task of the model's classification head. A model without a head is refused."""
    if model.config.task is None:
        raise UserError("The model has no classification head; fine-tune it with `train` first.")
    return model.config.task


def require_same_bits(model: SavedModel, dataset: Dataset) -> None:
    scales = [(each or {}).get("bits") for each in (model.config.columns, dataset.columns)]
    require(
        None in scales or scales[0] == scales[1],
        f"The model reads 16-bit pictures as {scales[0]} bits, and {dataset.name} was prepared "
        f"with {scales[1]}; fit it on that data, or evaluate it with --table.",
    )


def predict_examples(
    model: SavedModel,
    dataset: Dataset,
    examples: Sequence[Example],
    precision: str = "auto",
    towers: Towers | None = None,
) -> Float[np.ndarray, "examples classes"]:
    """Each example's class probabilities."""
    task = task_of(model)
    require_same_features(model.config, dataset, "prepare the data with the model's --extractor")
    require(
        task.head_fits(dataset.task),
        f"The model's task ({task}) is not the data's ({dataset.task}); fine-tune it on this data.",
    )
    require_same_bits(model, dataset)
    predictor = Predictor.of(model, precision, sharding := Sharding())
    loader = loader_for(model, examples, dataset, "evaluated", towers)
    return predictor.outputs(sharding.move(model.weights), loader).probabilities
