"""Encoders, which turn raw pictures or sentences into features with a frozen pre-trained tower.

A tower runs over its inputs in batches of a few fixed shapes.
"""

import abc
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
import PIL.Image
from jaxtyping import Array, Float
from tokenizers import Tokenizer

from mixmatch_jax.data.dataset import MAX_REGIONS, ImageFeatures
from mixmatch_jax.data.features.cache import Uncached, VectorCache, Vectors, cached, missing
from mixmatch_jax.data.features.prose import pieces
from mixmatch_jax.data.media.augmentation import Augmented, open_view
from mixmatch_jax.data.media.pictures import Picture, content_digest
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.models.towers import PICTURE_TOWERS, TEXT_TOWERS
from mixmatch_jax.models.towers.base import Encoded, Tower
from mixmatch_jax.models.towers.picture import PictureConfig, Pixels, grid_boxes, regions_of
from mixmatch_jax.ops import next_power_of_two
from mixmatch_jax.runtime.precision import encoder_precision, float_precision
from mixmatch_jax.runtime.prefetch import one_ahead, prefetch
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.weights.towers import SavedTower, load_picture_tower, load_text_tower

DEFAULT_VIT = "google/vit-base-patch16-224"
DEFAULT_PICTURE_TOWER = "google/siglip-base-patch16-224"
DEFAULT_TEXT_TOWERS = (DEFAULT_PICTURE_TOWER, "sentence-transformers/all-MiniLM-L6-v2")
# A text tower has no grid. In the cache, this one keeps token vectors apart from pooled vectors.
_TOKENS_GRID = 1
_SAMPLED_FOR_COST = 2000
# Resizing from this many times the tower's size gives nearly the pixels of a full decoding.
_JPEG_MARGIN = 2
BLANK_PICTURE = PIL.Image.new("RGB", (64, 48), "grey")

Item = TypeVar("Item")


class TowerRunner(abc.ABC, Generic[Item]):
    """What the picture and text encoders share: batching, sharding and the cache.

    It uses every device of this host, and is safe to call from several threads.

    Attributes:
        extractor: identifies the features, for the cache and for a store's or model's record.
        width: the size of the vectors that `encoded` yields.
    """

    _progress_label: str

    def __init__(
        self,
        saved: SavedTower,
        family: type[Tower],
        grid: int,
        precision: str,
        recorded: Extractor | None,
        whole_picture: bool = False,
    ) -> None:
        config = saved.config
        loaded = Extractor(
            saved.name, grid, *saved.checksums, saved.revision, whole_picture=whole_picture
        )
        self.extractor = with_precision(loaded, precision, config.sizes.width, recorded)
        pooled_width = config.projection_width or config.sizes.width
        self.width = config.sizes.width if grid else pooled_width
        if whole_picture:  # the pooled vector is then one more region beside the grid's
            self.width = max(self.width, pooled_width)
        self._sharding = Sharding(devices=jax.local_devices())
        # A CPU is fastest on batches that stay in its caches.
        self._tokens_per_device = 800 if self._sharding.on_cpu else 16_384
        # Reading the weights and starting a batch take as long as computing so many tokens.
        self._overhead = 64 if self._sharding.on_cpu else 8192
        self._config, precision = config, self.extractor.precision
        weights = self._sharding.move(saved.weights.rounded(precision))
        self._tower: Any = family.blueprint(config, float_precision(precision)).bind(weights)

    def encoded(
        self, items: Mapping[str, Item], cache: VectorCache | None = None, *, quiet: bool = False
    ) -> Iterator[tuple[str, Vectors]]:
        """Yields each item's key and features, in no fixed order.

        A key must be a hash of the item's content, since the cache stores the features under it.
        `quiet` hides the progress bar.
        """
        grid, whole = self.extractor.grid, self.extractor.whole_picture
        compute = functools.partial(self._compute, select=lambda out: regions_of(out, grid, whole))
        label = None if quiet else self._progress_label
        return cached(self.extractor, items, compute, self.width, cache, progress_label=label)

    def operations(self, items: Mapping[str, Item], cache: VectorCache | None) -> int:
        """About how many floating-point operations `encoded` would take."""
        step = 1 + len(items) // _SAMPLED_FOR_COST
        sample = dict(itertools.islice(items.items(), 0, None, step))
        lengths = self._lengths(missing(self.extractor, sample, cache)).values()
        return step * self._config.num_layers * sum(map(self._config.sizes.operations, lengths))

    def _compute(
        self,
        items: Uncached[Item],
        select: Callable[[Encoded], Float[Array, "batch regions width"]],
    ) -> Iterator[tuple[str, Vectors]]:
        """Runs the tower, and yields the part of each item's output that `select` picks."""
        batches, to_load = itertools.tee(self._batches(items))

        def load(batch: tuple[list[str], int]) -> Any:
            keys, size = batch
            arrays = self._inputs([items[key] for key in keys])
            rows = np.minimum(np.arange(size), len(keys) - 1)  # pads by repeating the last item
            return jax.device_put([array[rows] for array in arrays], self._sharding.by_row)

        with contextlib.closing(prefetch(load, to_load)) as loaded:
            started = (select(self._tower(*inputs)) for inputs in loaded)
            for (keys, _), features in zip(batches, one_ahead(started), strict=True):
                yield from zip(keys, np.asarray(features), strict=False)

    def _batches(self, items: Uncached[Item]) -> Iterator[tuple[list[str], int]]:
        """Yields the keys of items of one length, with the batch size to pad them to.

        Each shape is compiled anew, so a length has only a few sizes.
        """
        lengths, devices = self._lengths(items), self._sharding.mesh.size
        for length, group in itertools.groupby(sorted(items, key=lengths.__getitem__), lengths.get):
            sizes = self._sizes(length := length or 1)
            for keys in items.batches(group, sizes[-1]):
                tokens = [size // devices * length + self._overhead for size in sizes]
                size = sizes[np.argmin(np.ceil(len(keys) / np.array(sizes)) * tokens)]
                for start in range(0, len(keys), size):
                    yield keys[start : start + size], size

    def _sizes(self, length: int) -> list[int]:
        """One item on each device, a quarter of a full batch, and a full one."""
        full = next_power_of_two(max(1, self._tokens_per_device // length))
        return [self._sharding.mesh.size * size for size in sorted({1, max(1, full // 4), full})]

    def warm_up(self) -> None:
        """Compiles every shape of batch."""
        examples = {str(index): item for index, item in enumerate(self._examples())}
        by_length = {length: examples[key] for key, length in self._lengths(examples).items()}
        for length, item in by_length.items():
            for size in self._sizes(length):
                list(self.encoded(dict.fromkeys(map(str, range(size)), item), quiet=True))

    @abc.abstractmethod
    def _examples(self) -> Sequence[Item]:
        """Inputs of every padded length."""

    @abc.abstractmethod
    def _lengths(self, items: Mapping[str, Item]) -> dict[str, int]:
        """Each item's number of tokens, padding included."""

    @abc.abstractmethod
    def _inputs(self, items: Sequence[Item]) -> Sequence[Any]:
        """The arrays that the tower is called with, each with one row per item."""


class PictureEncoder(TowerRunner[Picture | Augmented]):
    """Encodes each picture as one pooled vector, or as a grid of region vectors.

    Args:
        source: a tower's Hub id or folder, or the `Extractor` that a model recorded. A recorded
            tower must be unchanged, and brings its own grid.
        grid: the number of regions along each side, or `POOLED` for one vector. Unset, it is 7 for
            a ViT, every patch for BLIP, and `POOLED` for other towers.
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
        side = self.config.patches_per_side
        default = side if family.default_grid is None else family.default_grid
        grid = default if grid is None else grid
        largest_grid = min(side, max(default, math.isqrt(MAX_REGIONS)))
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
        """Like `encoded`, but yields the features with their boxes, and with the key as id."""
        for key, features in self.encoded(pictures, cache, quiet=quiet):
            yield ImageFeatures(key, features, self.boxes)

    def __call__(self, pictures: Sequence[Picture]) -> Encoded:
        """Encodes the pictures as one batch, without the cache, into pooled vectors and tokens."""
        return self._tower(*self._inputs(pictures))

    def _examples(self) -> Sequence[Picture | Augmented]:
        return [BLANK_PICTURE]

    def _lengths(self, items: Mapping[str, Picture | Augmented]) -> dict[str, int]:
        return dict.fromkeys(items, self.config.patches_per_side**2)

    def _inputs(self, items: Sequence[Picture | Augmented]) -> Sequence[Pixels]:
        dtype = self.extractor.precision
        return [np.stack([pixels_for(self.config, item, dtype) for item in items])]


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
        assert saved.tokenizer
        self.config, self.tokenizer = saved.config, saved.tokenizer
        recorded = source if isinstance(source, Extractor) else None
        super().__init__(saved, TEXT_TOWERS[saved.config.model_type], POOLED, precision, recorded)

    def __call__(self, sentences: Sequence[str]) -> Encoded:
        """Encodes the sentences as one batch, without the cache, into pooled vectors and tokens."""
        return self._tower(*self._inputs(sentences))

    def token_ids(self, sentence: str) -> list[int]:
        """The sentence's token ids, truncated to the most that the tower reads."""
        return self.config.token_ids(self.tokenizer, sentence)

    def pieces(self, text: str) -> list[str]:
        """The text in as many pieces as the tower needs to read all of it."""
        limit = self.config.max_tokens
        if len(self.token_ids(text)) < limit:
            return [text]
        return pieces(text, self._uncut_tokenizer, limit - self._frame) or [text]

    @functools.cached_property
    def _frame(self) -> int:
        """How many tokens every text gets, for a prompt and for its start and end."""
        return len(self.token_ids(""))

    @functools.cached_property
    def _uncut_tokenizer(self) -> Tokenizer:
        tokenizer = copy.copy(self.tokenizer)
        tokenizer.no_truncation()
        return tokenizer

    def vectors(
        self, sentences: Sequence[str], cache: VectorCache | None = None
    ) -> Float[np.ndarray, "sentences width"]:
        """Each sentence's pooled vector. An empty sentence gets zeros."""
        keys, items = keyed_by_hash(sentences)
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
        keys, items = keyed_by_hash(sentences)
        width = self.config.sizes.width
        extractor = dataclasses.replace(self.extractor, grid=_TOKENS_GRID)
        compute = functools.partial(self._compute, select=lambda encoded: encoded.tokens)
        encoded = cached(extractor, items, compute, width, cache, progress_label="words")
        by_key = {
            key: padded[: len(self.token_ids(items[key]))].astype(np.float16)
            for key, padded in encoded
        }
        return [by_key[key] if key else np.empty((0, width), np.float16) for key in keys]

    def _examples(self) -> Sequence[str]:
        return ["a " * 2**power for power in range(self.config.max_tokens.bit_length())]

    def _lengths(self, items: Mapping[str, str]) -> dict[str, int]:
        return {key: self.config.bucket(len(self.token_ids(text))) for key, text in items.items()}

    def _inputs(self, items: Sequence[str]) -> Sequence[Any]:
        return self.config.padded([self.token_ids(sentence) for sentence in items])


def with_precision(
    loaded: Extractor, precision: str, width: int, recorded: Extractor | None
) -> Extractor:
    """Adds the number type to compute in. "auto" is never less exact than the recorded features.

    Refuses a tower whose weights or preprocessing differ from those that were recorded.
    """
    require(
        not recorded or recorded.matches(loaded),
        f"The model was trained on features from {recorded}, and that tower is now {loaded}; "
        "restore it, or train again.",
    )
    # Only for these vectors has int8's cost in accuracy been measured.
    suits_int8 = (loaded.name, loaded.grid) == (DEFAULT_PICTURE_TOWER, POOLED)
    at_least = recorded.precision if recorded else "int8" if suits_int8 else "bfloat16"
    return dataclasses.replace(loaded, precision=encoder_precision(precision, width, at_least))


def pixels_for(tower: PictureConfig, item: Picture | Augmented, dtype: str) -> Pixels:
    """A tower's input. Except in float32, which is exact, a large JPEG is decoded at less cost."""
    at_least = None if dtype == "float32" else _JPEG_MARGIN * (tower.resize or tower.image_size)
    return tower.pixels(decode_picture(item, at_least))


def decode_picture(item: Picture | Augmented, at_least: int | None = None) -> PIL.Image.Image:
    """Opens a picture or an augmented view. Raises a UserError that names an unreadable file."""
    try:
        return open_view(item, at_least)
    except ValueError as error:
        picture = item.picture if isinstance(item, Augmented) else item
        name = "A picture" if isinstance(picture, bytes) else picture
        raise UserError(f"{name} cannot be used: {error}.") from error


def keyed_by_hash(sentences: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Returns each sentence's cache key ("" if it is empty), and the other sentences by key."""
    keys = [sentence and content_digest(sentence.encode()) for sentence in sentences]
    return keys, {key: sentence for key, sentence in zip(keys, sentences, strict=True) if key}
