"""Encoders, which turn raw pictures or sentences into features with a frozen pre-trained tower."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
from jaxtyping import Float

from mixmatch_jax.data.dataset import MAX_REGIONS, ImageFeatures
from mixmatch_jax.data.features.cache import VectorCache, cached
from mixmatch_jax.data.features.runner import TowerRunner
from mixmatch_jax.data.media.augmentation import Augmented, open_view
from mixmatch_jax.data.media.pictures import Picture, content_digest
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.models.towers import PICTURE_TOWERS, TEXT_TOWERS
from mixmatch_jax.models.towers.base import Encoded
from mixmatch_jax.models.towers.picture import Pixels, grid_boxes
from mixmatch_jax.weights.towers import load_picture_tower, load_text_tower

DEFAULT_VIT = "google/vit-base-patch16-224"
DEFAULT_PICTURE_TOWER = "google/siglip-base-patch16-224"
DEFAULT_TEXT_TOWERS = (DEFAULT_PICTURE_TOWER, "sentence-transformers/all-MiniLM-L6-v2")
# A text tower has no grid. In the cache, this one keeps token vectors apart from pooled vectors.
_TOKENS_GRID = 1


class PictureEncoder(TowerRunner[Picture | Augmented]):
    """Encodes each picture as one pooled vector, or as a grid of region vectors.

    Args:
        source: a tower's Hub id or folder, or the `Extractor` that a model recorded. A recorded
            tower must be unchanged, and brings its own grid.
        grid: the number of regions along each side, or `POOLED` for one vector. Unset, it is 7 for
            a ViT and `POOLED` for other towers.
        precision: the number type to compute in, or "auto".
    """

    _progress_label = "pictures"
    object_classes: tuple[str, ...] = ()

    def __init__(
        self, source: str | Extractor, grid: int | None = None, precision: str = "float32"
    ) -> None:
        recorded = source if isinstance(source, Extractor) else None
        saved = load_picture_tower(source)
        self.config, family = saved.config, PICTURE_TOWERS[saved.config.model_type]
        grid = recorded.grid if recorded else grid
        grid = family.default_grid if grid is None else grid
        largest_grid = min(self.config.patches_per_side, math.isqrt(MAX_REGIONS))
        require(
            POOLED <= grid <= largest_grid,
            f"--grid is {grid}; use 1 to {largest_grid} with this tower, or 0 for its pooled "
            "vector.",
        )
        whole_picture = bool(grid) and family.grid_has_whole_picture
        self.boxes = grid_boxes(grid or 1, whole_picture)
        self.num_regions = len(self.boxes)
        super().__init__(saved, family, grid, precision, recorded, whole_picture)

    def images(
        self,
        pictures: Mapping[str, Picture | Augmented],
        cache: VectorCache | None = None,
        *,
        quiet: bool = False,
    ) -> Iterator[ImageFeatures]:
        """Like `encoded`, but yields each picture's features with their boxes, and its key as id."""
        for key, features in self.encoded(pictures, cache, quiet=quiet):
            yield ImageFeatures(key, features, self.boxes)

    def __call__(self, pictures: Sequence[Picture]) -> Encoded:
        """Encodes the pictures as one batch, without the cache, into pooled vectors and tokens."""
        return self._tower(*self._inputs(pictures))

    def _lengths(self, items: Mapping[str, Picture | Augmented]) -> dict[str, int]:
        return dict.fromkeys(items, self.config.patches_per_side**2)

    def _inputs(self, items: Sequence[Picture | Augmented]) -> Sequence[Pixels]:
        return [np.stack([self.config.pixels(decode_picture(item)) for item in items])]


class TextEncoder(TowerRunner[str]):
    """Encodes each sentence as one pooled vector, or as a vector for each token.

    Args:
        source: a tower's Hub id or folder, or the `Extractor` that a model recorded. A recorded
            tower must be unchanged.
        precision: the number type to compute in, or "auto".
    """

    _progress_label = "sentences"

    def __init__(self, source: str | Extractor, precision: str = "float32") -> None:
        saved = load_text_tower(source)
        self.config, self.tokenizer = saved.config, saved.model.required_tokenizer()
        recorded = source if isinstance(source, Extractor) else None
        super().__init__(saved, TEXT_TOWERS[saved.config.model_type], POOLED, precision, recorded)

    def __call__(self, sentences: Sequence[str]) -> Encoded:
        """Encodes the sentences as one batch, without the cache, into pooled vectors and tokens."""
        return self._tower(*self._inputs(sentences))

    def token_ids(self, sentence: str) -> list[int]:
        """The sentence's token ids, truncated to the most that the tower reads."""
        return self.config.token_ids(self.tokenizer, sentence)

    def vectors(
        self, sentences: Sequence[str], cache: VectorCache | None = None
    ) -> Float[np.ndarray, "sentences width"]:
        """Each sentence's pooled vector. An empty sentence gets zeros."""
        keys, items = _keyed_by_hash(sentences)
        by_key = dict(self.encoded(items, cache))
        vectors = np.zeros((len(keys), self.width), np.float32)
        for row, key in enumerate(keys):
            if key:
                vectors[row] = by_key[key]
        return vectors

    def token_vectors(
        self, sentences: Sequence[str], cache: VectorCache | None = None
    ) -> list[Float[np.ndarray, "tokens width"]]:
        """The last layer's vector for each token of each sentence, in float16 to save memory."""
        keys, items = _keyed_by_hash(sentences)
        width = self.config.sizes.width
        extractor = dataclasses.replace(self.extractor, grid=_TOKENS_GRID)
        compute = functools.partial(self._compute, select=lambda encoded: encoded.tokens)
        encoded = cached(extractor, items, compute, width, cache, progress_label="words")
        by_key = {
            key: padded[: len(self.token_ids(items[key]))].astype(np.float16)
            for key, padded in encoded
        }
        return [by_key[key] if key else np.empty((0, width), np.float16) for key in keys]

    def _lengths(self, items: Mapping[str, str]) -> dict[str, int]:
        return {key: self.config.bucket(len(self.token_ids(text))) for key, text in items.items()}

    def _inputs(self, items: Sequence[str]) -> Sequence[Any]:
        return self.config.padded([self.token_ids(sentence) for sentence in items])


def decode_picture(item: Picture | Augmented) -> PIL.Image.Image:
    """Opens a picture or an augmented view. Raises a UserError that names an unreadable file."""
    try:
        return open_view(item)
    except ValueError as error:
        picture = item.picture if isinstance(item, Augmented) else item
        name = "A picture" if isinstance(picture, bytes) else picture
        raise UserError(f"{name} cannot be used: {error}.") from error


def _keyed_by_hash(sentences: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Returns each sentence's cache key ("" if it is empty), and the other sentences by key."""
    keys = [sentence and content_digest(sentence.encode()) for sentence in sentences]
    return keys, {key: sentence for key, sentence in zip(keys, sentences, strict=True) if key}
