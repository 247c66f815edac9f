"""A trained model that answers for raw sentences and pictures."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from mixmatch_jax.batch import Inputs
from mixmatch_jax.data.dataset import NO_IMAGE, Image, Regions
from mixmatch_jax.data.encoders import PictureEncoder, TextEncoder
from mixmatch_jax.data.readers.region_npz import read_npz
from mixmatch_jax.data.rows import Rows, given_rows
from mixmatch_jax.data.tokenization import tokenize
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import Diverged, Problems, UserError, require
from mixmatch_jax.inference.batched import task_of
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.classifier import classifier_blueprint
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.models.two_towers import TWO_TOWERS, picture_blocks
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.mesh import Layout
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.weights.saved_model import SavedModel

_BATCH_PER_DEVICE = 32
_BYTES_PER_CHUNK = 64 * 2**20
_MOST_ROWS_PER_CHUNK = 2048
_FEWEST_TOKENS = 16


class Outputs(NamedTuple):
    probabilities: Float[np.ndarray, "rows classes"]
    features: Float[np.ndarray, "rows width"]


class Classifier:
    """What `mixmatch_jax.load` and `mixmatch_jax.fit` return. Several threads may call it at once.

    `sentences` and `images` have an entry for each row. An entry of `images` is a path, a file's
    bytes, a PIL image, or a list of those. None stands for a missing one, or for all of them.

    Attributes:
        classes: the class names, in the order of the columns of `predict_proba`.
        summary: what `fit` said of the model, if `fit` made it.
    """

    def __init__(
        self,
        saved: SavedModel[ModelConfig],
        pictures: PictureEncoder | None,
        texts: Sequence[TextEncoder],
        precision: str = "auto",
        summary: str | None = None,
    ) -> None:
        self.saved, self.config, self.task = saved, saved.config, task_of(saved)
        self.classes, self.summary = self.task.classes, summary
        self.has_two_towers = self.config.architecture.backbone == TWO_TOWERS
        self.reads_text = bool(texts) or not self.has_two_towers
        self._pictures, self._texts = pictures, texts
        self._layout = Layout(devices=jax.local_devices())
        self._weights = self._layout.move(saved.weights)
        dtype = compute_dtype(precision, self.config.architecture.width)
        blueprint = classifier_blueprint(self.config, Compute(dtype, dropout=0))

        def forward(weights: Weights, inputs: Any) -> tuple[Array, Array]:
            model = blueprint.bind(weights)
            features = features_of(model, inputs)
            summed = not self.task.ordered and features.ndim == 3  # one for each image
            vectors = features.sum(1) if summed else jax.lax.collapse(features, 1)
            return jax.nn.softmax(model.classify(features)), vectors.astype(np.float32)

        self._forward = self._layout.jit(forward)

    def __repr__(self) -> str:
        return f"<Classifier: {self.task}>"

    def predict(self, sentences: Any = None, images: Any = None) -> list[str]:
        """Each row's likeliest class."""
        return [self.classes[index] for index in self.predict_proba(sentences, images).argmax(-1)]

    def predict_proba(
        self, sentences: Any = None, images: Any = None
    ) -> Float[np.ndarray, "rows classes"]:
        parts = [each.probabilities for each in self._checked_outputs(sentences, images)]
        return np.concatenate(parts or [np.empty((0, len(self.classes)), np.float32)])

    def embed(self, sentences: Any = None, images: Any = None) -> Float[np.ndarray, "rows width"]:
        """The vectors that the classification head reads."""
        parts = [each.features for each in self._checked_outputs(sentences, images)]
        return np.concatenate(parts or [np.empty((0, 0), np.float32)])

    def problem(self, sentence: str, images: Sequence[str]) -> str | None:
        """Why the model cannot read a row, if it cannot."""
        count = self.task.num_images
        if count and any(images) and self.task.ordered and len(images) != count:
            return f"the model takes {count} image(s) with a sentence, and got {len(images)}"
        if not ((sentence and self.reads_text) or (count and any(images))):
            return f"it has no {'sentence' if self.reads_text else 'picture'} for the model to read"
        if self.has_two_towers:
            return None
        limit = self.config.architecture.max_positions
        length = len(self.saved.required_tokenizer().encode(sentence))
        if min(length, self.saved.max_tokens or length) > limit:
            return (
                f"the model reads at most {limit} tokens; shorten the sentence, or set max_tokens"
            )
        return None

    def outputs(self, rows: Rows, cache: VectorCache | None = None) -> Iterator[Outputs]:
        """For rows without a `problem`, in order, a bounded number at a time."""
        regions = len(self._pictures.boxes) if self._pictures else 36
        row_bytes = 4 * self.task.num_images * regions * self.config.feature_size
        size = min(_MOST_ROWS_PER_CHUNK, max(1, _BYTES_PER_CHUNK // max(1, row_bytes)))
        for start in range(0, len(rows), size):
            yield self._chunk_outputs(rows.subset(range(len(rows))[start : start + size]), cache)

    def _checked_outputs(self, sentences: Any, images: Any) -> Iterator[Outputs]:
        rows, problems = given_rows(sentences, images), Problems()
        for index, row in enumerate(zip(rows.sentences, rows.images, strict=True)):
            if problem := self.problem(*row):
                problems.add(f"row {index}", problem)
        problems.require_none("Cannot use the input")
        return self.outputs(rows)

    def _chunk_outputs(self, rows: Rows, cache: VectorCache | None) -> Outputs:
        images = self._images(rows.used_pictures(), cache) if self.task.num_images else {}
        texts = [encoder.vectors(rows.sentences, cache) for encoder in self._texts]
        order = np.argsort([len(sentence) for sentence in rows.sentences], kind="stable")
        size = self._layout.mesh.size * (1 if len(rows) <= 2 else _BATCH_PER_DEVICE)
        results = []
        for batch in np.pad(order, (0, -len(rows) % size), "edge").reshape(-1, size):
            regions = self._regions([rows.images[row] for row in batch], images)
            if self.has_two_towers:
                blocks = picture_blocks(regions.features, regions.mask, self.task.ordered)
                inputs: Any = np.hstack([blocks, *(vectors[batch] for vectors in texts)])
            else:
                inputs = Inputs(*self._tokens([rows.sentences[row] for row in batch]), *regions)
            inputs = jax.device_put(inputs, self._layout.by_row)
            results.append(jax.device_get(self._forward(self._weights, inputs)))
        outputs = Outputs(
            *(np.concatenate(parts)[np.argsort(order)] for parts in zip(*results, strict=True))
        )
        if not np.isfinite(outputs.probabilities).all():
            raise Diverged("The model's predictions are not finite.")
        return outputs

    def _images(self, pictures: Mapping[str, Any], cache: VectorCache | None) -> dict[str, Image]:
        if self._pictures is None:
            return {key: self._ready_made(each) for key, each in pictures.items()}
        encoded = self._pictures.encoded(pictures, cache)
        return {key: Image(key, features, self._pictures.boxes) for key, features in encoded}

    def _ready_made(self, image: Any) -> Image:
        if isinstance(image, str | os.PathLike) and os.fspath(image).endswith(".npz"):
            try:
                image = read_npz(str(image), folders.as_path(image))
            except ValueError as error:
                raise UserError(f"{image} cannot be used: {error}.") from error
        require(
            isinstance(image, Image),
            f"The model reads ready-made features from {self.config.extractor or 'a detector'}, "
            "not pictures; give those with --features or, from Python, as paths of .npz files.",
        )
        require(
            image.features.shape[1] == self.config.feature_size,
            f"The model reads {self.config.feature_size} features per region, and {image.id} has "
            f"{image.features.shape[1]}; give it features from its own extractor.",
        )
        return image

    def _regions(self, keys: Sequence[Sequence[str]], images: Mapping[str, Image]) -> Regions:
        """Ready-made regions are padded to a power of two, as each shape costs a compilation."""
        count = self.task.num_images
        slots = count if self.task.ordered else max(1, *map(len, keys))
        present = [
            (row, slot, images[key])
            for row, own in enumerate(keys)
            for slot, key in enumerate(own)
            if count and key != NO_IMAGE
        ]
        most = max((len(image.boxes) for *_, image in present), default=1)
        shape = len(keys), slots, len(self._pictures.boxes) if self._pictures else _bucket(most)
        regions = Regions(
            np.zeros((*shape, self.config.feature_size), np.float32),
            np.zeros((*shape, 4), np.float32),
            np.zeros(shape, bool),
        )
        for row, slot, image in present:
            for array, values in zip(regions, (image.features, image.boxes, True), strict=True):
                array[row, slot, : len(image.boxes)] = values
        return regions

    def _tokens(self, sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        tokens = tokenize(self.saved.required_tokenizer(), sentences, self.saved.max_tokens)
        length = _bucket(max(_FEWEST_TOKENS, int(tokens.lengths.max())))
        limit = self.config.architecture.max_positions
        return tokens.padded(np.arange(len(sentences)), min(length, limit))


def _bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()
