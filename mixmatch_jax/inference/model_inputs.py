"""Turning raw sentences and pictures into the batches that a model reads."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from mixmatch_jax.batch import Inputs
from mixmatch_jax.data.dataset import NO_IMAGE, Image, Regions
from mixmatch_jax.data.detection import Detector
from mixmatch_jax.data.encoders import PictureEncoder, TextEncoder, decode_picture
from mixmatch_jax.data.readers.region_npz import read_npz
from mixmatch_jax.data.row_encoder import warn_of_unreadable
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.tokenization import tokenize
from mixmatch_jax.data.tower_inputs import TowerSentences, pixel_regions
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.inference.batched import task_of
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.towers.picture import PictureConfig
from mixmatch_jax.models.towers.text import TextConfig
from mixmatch_jax.models.two_towers import TWO_TOWERS
from mixmatch_jax.ops import next_power_of_two
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.saved_model import SavedModel

_BYTES_PER_CHUNK = 64 * 2**20
_MAX_ROWS_PER_CHUNK = 2048
_MIN_TOKENS = 16
_USUAL_DETECTIONS = 36  # regions per image, assumed when sizing chunks of precomputed features


class ModelInputs:
    """Checks and encodes raw rows for one model.

    Batches are padded to a few shapes, since each new shape costs a compilation.

    Attributes:
        pictures: the frozen picture tower or detector. If there is none, the model either holds a
            fine-tuned tower, or must be given precomputed features.
    """

    def __init__(
        self,
        saved: SavedModel[ModelConfig],
        pictures: PictureEncoder | Detector | None,
        texts: Sequence[TextEncoder],
    ) -> None:
        self.saved, self.config, self.task = saved, saved.config, task_of(saved)
        self.has_two_towers = self.config.architecture.backbone == TWO_TOWERS
        self.reads_text = bool(self.config.text_towers) or not self.has_two_towers
        self.pictures, self._texts = pictures, texts
        self._tokenizers = {encoder.extractor.name: encoder.tokenizer for encoder in texts}
        if saved.tokenizer:
            name = self.config.text_towers[-1].name if self.config.tuned_text else "its own"
            self._tokenizers[name] = saved.tokenizer

    @property
    def rows_per_chunk(self) -> int:
        """How many rows to encode at once, so that their image features fit a memory budget."""
        regions = self.pictures.num_regions if self.pictures else _USUAL_DETECTIONS
        row_bytes = 4 * self.task.num_images * regions * self.config.feature_size
        return min(_MAX_ROWS_PER_CHUNK, max(1, _BYTES_PER_CHUNK // max(1, row_bytes)))

    def problem(self, sentence: str, images: Sequence[str]) -> str | None:
        """Why the model cannot read a row, if it cannot."""
        count = self.task.num_images
        if count and any(images) and self.task.ordered and len(images) != count:
            return f"the model takes {count} image(s) with a sentence, and got {len(images)}"
        if self.config.architecture.across_images and len(images) > count:
            return f"the model takes at most {count} pictures or frames, and got {len(images)}"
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

    def batches(
        self, rows: Rows, cache: VectorCache | None
    ) -> Callable[[Int[np.ndarray, " batch"]], Any]:
        """Encodes the rows, and returns a function from some of their indices to a batch."""
        warn_of_unreadable(rows.sentences, self._tokenizers)
        regions_of = self._pictures_of(rows.used_pictures(), cache)
        if self.has_two_towers:
            sentences = TowerSentences(self.saved, self._texts, rows.sentences, cache)

        def batch(indices: Int[np.ndarray, " batch"]) -> Any:
            chosen = rows.subset(indices.tolist())
            regions = regions_of(chosen.images)
            if not self.has_two_towers:
                return Inputs(*self._tokens(chosen.sentences), *regions[:3])
            length = self._padded_length(int(sentences.lengths[indices].max()))
            return sentences.inputs(indices, length, regions)

        return batch

    def _pictures_of(
        self, pictures: Mapping[str, Any], cache: VectorCache | None
    ) -> Callable[[Sequence[Sequence[str]]], Regions]:
        """A function from rows' picture keys to their features or, for a tuned tower, pixels."""
        if not self.config.tuned_picture:
            images = self._images(pictures, cache) if self.task.num_images else {}
            return lambda keys: self._regions(keys, images)
        tower = PictureConfig.from_json(self.config.tuned_picture)
        slots = self.task.num_images if self.task.ordered else 1
        return lambda keys: pixel_regions(
            [[decode_picture(pictures[key]) if key else None for key in row] for row in keys],
            tower,
            slots,
        )

    def _images(self, pictures: Mapping[str, Any], cache: VectorCache | None) -> dict[str, Image]:
        if self.pictures is None:
            return {key: self._precomputed(each) for key, each in pictures.items()}
        return {image.id: image for image in self.pictures.images(pictures, cache)}

    def _precomputed(self, image: Any) -> Image:
        """Features that the user has supplied, as an `Image` or as the path of an .npz file."""
        if isinstance(image, str | os.PathLike) and os.fspath(image).endswith(".npz"):
            try:
                image = read_npz(str(image), folders.as_path(image))
            except ValueError as error:
                raise UserError(f"{image} cannot be used: {error}.") from error
        require(
            isinstance(image, Image),
            f"The model reads precomputed features from {self.config.extractor or 'a detector'}, "
            "not pictures; give those with --features or, from Python, as paths of .npz files.",
        )
        require(
            image.features.shape[1] == self.config.feature_size,
            f"The model reads {self.config.feature_size} features per region, and {image.id} has "
            f"{image.features.shape[1]}; give it features from its own extractor.",
        )
        return image

    def _regions(self, keys: Sequence[Sequence[str]], images: Mapping[str, Image]) -> Regions:
        """The rows' images as padded arrays. Precomputed regions are padded to a power of two."""
        count = self.task.num_images
        slots = count if self.task.ordered else max(1, *map(len, keys))
        present = [
            (row, slot, images[key])
            for row, row_keys in enumerate(keys)
            for slot, key in enumerate(row_keys)
            if count and key != NO_IMAGE
        ]
        longest = max((len(image.boxes) for *_, image in present), default=1)
        num_regions = self.pictures.num_regions if self.pictures else next_power_of_two(longest)
        shape = len(keys), slots, num_regions
        regions = Regions(
            np.zeros((*shape, self.config.feature_size), np.float32),
            np.zeros((*shape, 4), np.float32),
            np.zeros(shape, bool),
        )
        for row, slot, image in present:
            for array, values in zip(regions[:3], (image.features, image.boxes, True), strict=True):
                array[row, slot, : len(image.boxes)] = values
        return regions

    def _tokens(self, sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The sentences' padded token ids, and their mask."""
        tokens = tokenize(self.saved.required_tokenizer(), sentences, self.saved.max_tokens)
        length = self._padded_length(int(tokens.lengths.max()))
        limit = self.config.architecture.max_positions
        return tokens.padded(np.arange(len(sentences)), min(length, limit))

    def _padded_length(self, num_tokens: int) -> int:
        if self.config.tuned_text:
            return TextConfig.from_json(self.config.tuned_text).bucket(num_tokens)
        return next_power_of_two(num_tokens, minimum=_MIN_TOKENS)
