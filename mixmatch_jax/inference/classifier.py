"""A trained model that classifies raw sentences and pictures."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm.auto import tqdm

from mixmatch_jax.data.detection import Detector
from mixmatch_jax.data.encoders import PictureEncoder, TextEncoder
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.rows import Rows, columns_of, expand_videos, rows_from_arguments
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import Diverged, Problems
from mixmatch_jax.inference.batched import task_of
from mixmatch_jax.inference.model_inputs import ModelInputs
from mixmatch_jax.models.backbones import classifier_blueprint
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.tasks.task import MULTIPLE, scores_of
from mixmatch_jax.weights.saved_model import SavedModel

_BATCH_PER_DEVICE = 32


class Outputs(NamedTuple):
    """A model's results for some rows. `features` are the vectors that its head reads."""

    probabilities: Float[np.ndarray, "rows classes"]
    features: Float[np.ndarray, "rows width"]


class Classifier:
    """A trained model with its towers, as `mixmatch_jax.load` and `mixmatch_jax.fit` return it.

    `predict`, `predict_proba` and `embed` take `sentences` and `images`, with one entry for each
    row. An entry of `images` is a path, a file's bytes, a PIL image, or a list of those. An entry
    is None where a row lacks it, and an argument is None where every row does. A DataFrame with the
    model's columns stands for both. Several threads may call a classifier at once.

    Attributes:
        classes: the class names, in the order of the columns of `predict_proba`.
        summary: the summary that `fit` printed, or None if `fit` did not make the model.
    """

    def __init__(
        self,
        saved: SavedModel[ModelConfig],
        pictures: PictureEncoder | Detector | None,
        texts: Sequence[TextEncoder],
        precision: str = "auto",
        summary: str | None = None,
    ) -> None:
        self.saved, self.config, self.task = saved, saved.config, task_of(saved)
        self.classes, self.summary = self.task.classes, summary
        self.inputs = ModelInputs(saved, pictures, texts)
        self._sharding = Sharding(devices=jax.local_devices())
        dtype = compute_dtype(precision, self.config.architecture.width)
        blueprint = classifier_blueprint(self.config, Compute(dtype, dropout=0))
        self._weights = blueprint.for_inference(self._sharding.move(saved.weights))

        def forward(weights: Weights, inputs: Any) -> tuple[Array, Array]:
            model = blueprint.bind(weights)
            features = features_of(model, inputs)
            # A row with any number of images has a vector for each, which the head sums.
            summed = not self.task.ordered and features.ndim == 3
            vectors = features.sum(1) if summed else jax.lax.collapse(features, 1)
            return self.task.probabilities(model.classify(features)), vectors.astype(np.float32)

        self._forward = self._sharding.jit(forward)

    def __repr__(self) -> str:
        return f"<Classifier: {self.task}>"

    def predict(self, sentences: Any = None, images: Any = None) -> list[Any]:
        """Each row's likeliest class or, if rows may have several, a list of its classes."""
        names = [
            [self.classes[index] for index in scores_of(decision)]
            for each in self._checked_outputs(sentences, images)
            for decision in self.task.decide(each.probabilities)
        ]
        return names if self.task.kind == MULTIPLE else [name for [name] in names]

    def predict_proba(
        self, sentences: Any = None, images: Any = None
    ) -> Float[np.ndarray, "rows classes"]:
        """Each row's probability for each of `classes`.

        With several labels or soft answers the classes are independent, so a row need not sum to 1.
        """
        parts = [each.probabilities for each in self._checked_outputs(sentences, images)]
        return np.concatenate(parts or [np.empty((0, len(self.classes)), np.float32)])

    def embed(self, sentences: Any = None, images: Any = None) -> Float[np.ndarray, "rows width"]:
        """Each row's feature vector, which is the input of the classification head."""
        parts = [each.features for each in self._checked_outputs(sentences, images)]
        return np.concatenate(parts or [np.empty((0, 0), np.float32)])

    def outputs(
        self, rows: Rows, cache: VectorCache | None = None, *, progress: bool = False
    ) -> Iterator[Outputs]:
        """Yields the results in order, a chunk of rows at a time so that memory stays bounded.

        The rows must already have passed `inputs.problem`.
        """
        size = self.inputs.rows_per_chunk
        bar = tqdm(None, "rows", len(rows), leave=False, unit="", delay=5, disable=not progress)
        with bar:
            for start in range(0, len(rows), size):
                chunk = rows.subset(range(len(rows))[start : start + size])
                yield self._chunk_outputs(chunk, cache)
                bar.update(len(chunk))

    def table_outputs(self, table: Table, options: Options) -> Iterator[Outputs]:
        """The `outputs` for a table's usable rows."""
        return self.outputs(Rows.of_table(table), options.prediction_cache(), progress=True)

    def _checked_outputs(self, sentences: Any, images: Any) -> Iterator[Outputs]:
        arguments = columns_of(sentences, images, self.config, self.inputs.reads_text)
        rows = expand_videos(rows_from_arguments(*arguments), self.config.columns)
        problems = Problems()
        for index, row in enumerate(zip(rows.sentences, rows.images, strict=True)):
            if problem := self.inputs.problem(*row):
                problems.add(f"row {index}", problem)
        problems.require_none("Cannot use the input")
        return self.outputs(rows)

    def _chunk_outputs(self, rows: Rows, cache: VectorCache | None) -> Outputs:
        batch_of = self.inputs.batches(rows, cache)
        order = np.argsort([len(sentence) for sentence in rows.sentences], kind="stable")
        # There are only two batch sizes, since each costs a compilation.
        size = self._sharding.mesh.size * (1 if len(rows) <= 2 else _BATCH_PER_DEVICE)
        results = []
        for batch in np.pad(order, (0, -len(rows) % size), "edge").reshape(-1, size):
            inputs = jax.device_put(batch_of(batch), self._sharding.by_row)
            results.append(jax.device_get(self._forward(self._weights, inputs)))
        outputs = Outputs(
            *(np.concatenate(parts)[np.argsort(order)] for parts in zip(*results, strict=True))
        )
        if not np.isfinite(outputs.probabilities).all():
            raise Diverged(
                "The model's predictions are not finite; check the input features for extreme "
                "values, or train the model again with a lower learning rate."
            )
        return outputs
