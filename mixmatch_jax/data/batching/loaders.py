"""Loaders, which turn row numbers into a model's inputs. They hold no labels.

A loader can also return a view of each row: a weakly or a strongly augmented copy.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from tokenizers import Tokenizer

from mixmatch_jax.batch import Inputs, TowerInputs
from mixmatch_jax.data.batching.tokenization import tokenize
from mixmatch_jax.data.dataset import NO_IMAGE, Regions
from mixmatch_jax.data.encoders import decode_picture
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers, pooled
from mixmatch_jax.data.media.augmentation import Augmented, PictureViews, with_words_dropped
from mixmatch_jax.digests import checksum
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.extractor import has_whole_picture
from mixmatch_jax.models.towers.picture import PictureConfig
from mixmatch_jax.models.towers.text import TextConfig
from mixmatch_jax.models.two_towers import picture_blocks
from mixmatch_jax.weights.saved_model import SavedModel

Indices = Int[np.ndarray, " batch"]

_VIEWS_PER_SENTENCE = 4  # fixed in advance, so that a frozen tower encodes each of them once


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How a loader's views differ from its examples. It is false if they do not.

    Attributes:
        pictures: whether views crop and recolour the pictures.
        change_hue: whether strong views that are drawn from picture files also change hues.
        word_dropout: the probability that a strong view drops each word.
    """

    pictures: bool = False
    change_hue: bool = False
    word_dropout: float = 0.0

    def __bool__(self) -> bool:
        return self.pictures or self.word_dropout > 0


NO_AUGMENTATION = Augmentation()


class View(NamedTuple):
    """Asks for a weak or a strong view of some rows. Each row's seed decides which one."""

    strong: bool
    seeds: Int[np.ndarray, " batch"]


class Loader:
    """Gives the inputs of some rows, with their sentences padded to a length.

    Attributes:
        lengths: the number of tokens in each row's longest view.
        limit: the most tokens that a batch may be padded to.
        num_cut: how many sentences a limit on the token ids has cut.
    """

    lengths: Int[np.ndarray, " rows"]
    limit: int | None = None
    num_cut = 0

    def __len__(self) -> int:
        return len(self.lengths)

    def inputs(self, rows: Indices, length: int, view: View | None = None) -> Any:
        raise NotImplementedError


class VectorLoader(Loader):
    """The loader of blocks that are in memory already, for a model that reads only those."""

    def __init__(self, blocks: Sequence[Float[np.ndarray, "rows width"]]) -> None:
        self._blocks, self.lengths = blocks, np.ones(len(blocks[0]), int)

    def inputs(self, rows: Indices, length: int, view: View | None = None) -> np.ndarray:
        return np.hstack([block[rows] for block in self._blocks])


class TokenLoader(Loader):
    """The loader of token ids and regions."""

    def __init__(
        self,
        rows: Rows,
        tokenizer: Tokenizer,
        max_tokens: int | None,
        max_positions: int,
        augmentation: Augmentation = NO_AUGMENTATION,
    ) -> None:
        self._sentences = _Sentences(rows, augmentation.word_dropout)
        self.tokens = tokenize(tokenizer, self._sentences.texts, max_tokens)
        self.lengths = self._sentences.longest_by_row(self.tokens.lengths)
        self.limit = min(max_tokens or max_positions, max_positions)
        too_long = list(itertools.compress(rows.ids, self.lengths > max_positions))
        require(
            not too_long,
            f"The model reads at most {max_positions} tokens, which the sentences of "
            f"{some_of(too_long)} exceed; shorten them, or train with data.max_tokens set.",
        )
        self.num_cut = int(self.tokens.cut[: len(rows)].sum())
        self.pictures = _Regions(rows, augmentation.pictures)

    def inputs(self, rows: Indices, length: int, view: View | None = None) -> Inputs:
        tokens = self.tokens.padded(self._sentences.indices(rows, view), length)
        return Inputs(*tokens, *self.pictures.read(rows, view)[:3])


class TowerLoader(Loader):
    """The loader for two towers. It runs the frozen sources in advance, on each distinct input.

    For the last text tower it also keeps the token ids if that tower is fine-tuned, or else its
    token vectors if the model has fusion. For BLIP it keeps the words' states below the tuned
    layers, with one for each picture.
    """

    def __init__(
        self,
        rows: Rows,
        model: SavedModel[ModelConfig],
        towers: Towers,
        augmentation: Augmentation = NO_AUGMENTATION,
    ) -> None:
        self._config = config = model.config
        self._sentences = _Sentences(rows, augmentation.word_dropout)
        texts = self._sentences.texts
        views = dataclasses.replace(rows[np.arange(len(texts)) % len(rows)], sentences=texts)
        reads_more = any(s.kind != "text" or s.column is not None for s in config.sources)
        keys = list(zip(texts, views.ids, strict=True) if reads_more else texts)
        last_of = {key: index for index, key in enumerate(keys)}
        kept, self._places = np.unique([last_of[key] for key in keys], return_inverse=True)
        distinct = views[kept]
        frozen = towers.named(config.frozen_sources)
        blocks = [source.vectors(distinct, towers.cache) for source in frozen]
        self._vectors = np.hstack([np.empty((len(distinct), 0), np.float32), *blocks])

        self._words: list[np.ndarray] = [np.empty(0, np.int32)] * len(distinct)
        self._padding, shortest = 0, 1
        if config.tuned_text:
            tower, tokenizer = TextConfig.from_json(config.tuned_text), model.required_tokenizer()
            self._words = [
                np.array(tower.token_ids(tokenizer, each) if each else [], np.int32)
                for each in distinct.sentences
            ]
            self._padding, self.limit = tower.pad_id, tower.max_tokens
            shortest = tower.max_tokens if tower.fixed_length else 1
        elif config.tuned_cross:
            spec, tuned = config.sources[0], config.architecture.cross_layers
            assert spec.question
            blip = towers.cross_modal(spec.record)
            self._words = blip.word_states(distinct, spec.question, tuned, towers.cache)
        elif config.architecture.fusion:
            encoder = towers.text_tower(config.sources[-1].record).encoder
            self._words = encoder.token_vectors(distinct.sentences, towers.cache)
        if cut := model.max_tokens:  # the closing token is kept
            self._words = [np.delete(words, slice(cut - 1, -1), 0) for words in self._words]
        lengths = np.maximum(shortest, list(map(len, self._words)))
        self.lengths = self._sentences.longest_by_row(lengths[self._places])

        self._pictures: _Pixels | _Regions
        if config.tuned_picture:
            picture_tower = PictureConfig.from_json(config.tuned_picture)
            self._pictures = _Pixels(rows, picture_tower, augmentation)
        else:
            width = None if config.architecture.fuses else config.feature_size
            self._pictures = _Regions(rows, augmentation.pictures, pooled_width=width)

    def inputs(self, rows: Indices, length: int, view: View | None = None) -> Any:
        """One array for a model that reads only pooled vectors, and `TowerInputs` otherwise."""
        config, places = self._config, self._places[self._sentences.indices(rows, view)]
        vectors, regions = self._vectors[places], self._pictures.read(rows, view)
        if not config.tuned_picture:
            assert config.task
            whole = has_whole_picture(config.extractor)
            blocks = picture_blocks(regions.features, regions.mask, config.task.ordered, whole)
            vectors = np.hstack([blocks, vectors])
        if config.architecture.reads_only_vectors:
            return vectors
        tokens = [self._words[place] for place in places]
        mask = np.arange(length) < np.array(list(map(len, tokens)))[:, None]
        words = np.full(mask.shape + tokens[0].shape[1:], self._padding, tokens[0].dtype)
        words[mask] = np.concatenate(tokens)
        return TowerInputs(vectors, words, mask, *regions[:3])


class _Sentences:
    """The rows' sentences and their strong views, which have words dropped.

    Attributes:
        texts: all the original sentences, then the first view of them all, and so on.
    """

    def __init__(self, rows: Rows, word_dropout: float) -> None:
        self._num_rows = len(rows)
        self._num_views = _VIEWS_PER_SENTENCE if word_dropout > 0 else 0
        self.texts = list(rows.sentences)
        for view, sentence in itertools.product(range(self._num_views), rows.sentences):
            random = np.random.default_rng([view, checksum(sentence)])
            self.texts.append(with_words_dropped(sentence, word_dropout, random))

    def indices(self, rows: Indices, view: View | None) -> Indices:
        """Where in `texts` this view of each row is."""
        if not (view and view.strong and self._num_views):
            return rows
        # The seeds' high bits, since their low bits choose the pictures' views.
        return rows + self._num_rows * (1 + view.seeds // 2**16 % self._num_views)

    def longest_by_row(self, lengths: Int[np.ndarray, " texts"]) -> Int[np.ndarray, " rows"]:
        return lengths.reshape(-1, self._num_rows).max(0)


class _Regions:
    """Reads the pictures' features, and those of their stored views.

    The original picture counts as one of its weak views. With `pooled_width`, each picture is
    reduced to a single region, and those are kept in memory.
    """

    def __init__(self, rows: Rows, views: bool, pooled_width: int | None = None) -> None:
        features = rows.features
        assert features
        stored = features.views if views else PictureViews()

        def places_of(name: str) -> list[int]:
            """Of the picture, then its weak views, and then its strong views."""
            weak, strong = (stored.ids(name, strong=each) for each in (False, True))
            ids = name, *weak, *strong
            return [features.rows[id if name != NO_IMAGE else name] for id in ids]

        by_name = {name: places_of(name) for name in {n for ids in rows.images for n in ids}}
        self._num_views = stored.count
        table = [[by_name[name] for name in ids] for ids in rows.images]
        self._places = np.array(table, int).reshape(len(rows), -1, 1 + 2 * self._num_views)
        self._images = features.images
        if pooled_width and by_name:
            used, places = np.unique(self._places, return_inverse=True)
            vectors = pooled(features, used[:, None], pooled_width)[:, None]
            boxes = np.zeros((len(used), 1, 4), np.float32)
            self._images = Regions(vectors, boxes, np.asarray(vectors.any(-1)))
            self._places = places.reshape(self._places.shape)

    def read(self, rows: Indices, view: View | None = None) -> Regions:
        if not (view and self._num_views):
            chosen = np.zeros(len(rows), int)
        elif view.strong:
            chosen = 1 + self._num_views + view.seeds % self._num_views
        else:
            chosen = view.seeds % (1 + self._num_views)
        return self._images.read(self._places[rows, :, chosen])


class _Pixels(NamedTuple):
    """Reads resized pixels in place of features, for a fine-tuned tower. Each view is new."""

    rows: Rows
    tower: PictureConfig
    augmentation: Augmentation

    def read(self, rows: Indices, view: View | None) -> Regions:
        ids, side = np.array([self.rows.images[row] for row in rows], object), self.tower.image_size
        pixels, mask = np.zeros((*ids.shape, side, side, 3), np.uint8), ids != NO_IMAGE
        for row, slot in np.argwhere(mask):
            picture: Any = self.rows.pictures[ids[row, slot]]
            if view and self.augmentation.pictures:
                seed = int(view.seeds[row])
                picture = Augmented(picture, view.strong, seed, self.augmentation.change_hue)
            pixels[row, slot] = self.tower.pixels(decode_picture(picture))
        return Regions(pixels, np.zeros((*ids.shape, 1, 4), np.float32), mask[..., None])
