"""Sources, each of which gives one block of a row's vector, and `Towers`, which loads them."""

import copy
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from etils import epath
from jaxtyping import Float
from tokenizers import Tokenizer

from mixmatch_jax.data.dataset import NO_IMAGE
from mixmatch_jax.data.detection import Detector, picture_encoder
from mixmatch_jax.data.encoders import (
    DEFAULT_PICTURE_TOWER,
    PictureEncoder,
    TextEncoder,
    keyed_by_hash,
)
from mixmatch_jax.data.features import languages
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.columns import ColumnSource, column_spec
from mixmatch_jax.data.features.cross_modal import CrossModalEncoder, CrossModalSource
from mixmatch_jax.data.features.prose import without_markup
from mixmatch_jax.data.features.questions import in_words
from mixmatch_jax.data.features.rows import Features, Rows
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.config import BlockSpec, ModelConfig
from mixmatch_jax.models.extractor import POOLED, Extractor, has_whole_picture
from mixmatch_jax.models.two_towers import linear_architecture, picture_blocks, picture_specs
from mixmatch_jax.runtime.throughput import seconds_for
from mixmatch_jax.weights.towers import is_cross_modal, picture_family

_IMAGES_PER_READ = 64

logger = logging.getLogger(__name__)


class Source(Protocol):
    """A frozen model that gives each row a vector, from its sentence, its pictures or both."""

    spec: BlockSpec

    def vectors(self, rows: Rows, cache: VectorCache | None) -> Float[np.ndarray, "rows width"]:
        """A row that lacks what this source reads gets zeros."""

    def class_vectors(
        self, classes: Sequence[str], cache: VectorCache | None
    ) -> Float[np.ndarray, "classes width"] | None:
        """For each class, a vector that its rows resemble, if the source can tell."""


Family = TypeVar("Family", bound=Callable[[str | Extractor, str], Source])
_FAMILIES: dict[str, Callable[[str | Extractor, str], Source]] = {}


def register_source(prefix: str) -> Callable[[Family], Family]:
    """A class decorator that makes "PREFIX:NAME" a choice wherever text towers are named.

    The class is built from that name, or from the `spec.record` that a model recorded, and from
    the precision to compute in.
    """

    def register(family: Family) -> Family:
        _FAMILIES[prefix] = family
        return family

    return register


class TextSource:
    """A text tower's pooled vector of the sentence."""

    def __init__(self, source: str | Extractor, precision: str) -> None:
        self.encoder = encoder = TextEncoder(source, precision)
        name = f"text ({encoder.extractor.short_name})"
        self.spec = BlockSpec(name, "text", encoder.width, encoder.extractor)

    def reading(self, spec: BlockSpec) -> "TextSource":
        """The same tower, for the column that a model's block reads."""
        other = copy.copy(self)
        other.spec = dataclasses.replace(spec, record=self.spec.record)
        return other

    def vectors(self, rows: Rows, cache: VectorCache | None) -> Float[np.ndarray, "rows width"]:
        """The mean over each text's pieces."""
        pieces = self._pieces(rows)
        vectors = self.encoder.vectors(list(itertools.chain(*pieces)), cache)
        if len(vectors) == len(pieces):
            return vectors
        counts = np.array(list(map(len, pieces)))
        return np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None].astype("f")

    def operations(self, rows: Rows, cache: VectorCache | None) -> float:
        pieces = list(itertools.chain(*self._pieces(rows)))
        return self.encoder.operations(keyed_by_hash(pieces)[1], cache)

    def _pieces(self, rows: Rows) -> list[list[str]]:
        texts = rows.column(self.spec.column)
        if not self.spec.whole:
            return [[text] for text in texts]
        of_text = {text: self.encoder.pieces(without_markup(text)) for text in set(texts)}
        return [of_text[text] for text in texts]

    def class_vectors(
        self, classes: Sequence[str], cache: VectorCache | None
    ) -> Float[np.ndarray, "classes width"]:
        """The mean unit vector of each class's prompts."""
        vectors = self.encoder.vectors([each for name in classes for each in prompts(name)], cache)
        vectors /= np.sqrt(np.square(vectors).sum(-1, keepdims=True) + 1e-12)
        return vectors.reshape(len(classes), -1, self.spec.width).mean(1)


def prompts(class_name: str) -> list[str]:
    """The sentences whose mean vector stands for a class."""
    name = in_words(class_name)
    return [name, f"a photo of {name}.", f"This is about {name}."]


@dataclasses.dataclass
class PictureSource:
    """The pooled vector of the pictures in some of a row's `slots`, from `Rows.features`."""

    spec: BlockSpec
    slots: slice
    towers: "Towers"

    def vectors(self, rows: Rows, cache: VectorCache | None) -> Float[np.ndarray, "rows width"]:
        assert rows.features
        places = [[rows.features.rows[id] for id in ids[self.slots]] for ids in rows.images]
        return pooled(rows.features, np.array(places), self.spec.width)

    def class_vectors(
        self, classes: Sequence[str], cache: VectorCache | None
    ) -> Float[np.ndarray, "classes width"] | None:
        if not self._text_side:
            return None
        vectors = self._text_side.class_vectors(classes, cache)
        # Beside CLIP's wider grid, its pooled vector is stored with zeros appended.
        return np.pad(vectors, ((0, 0), (0, self.spec.width - vectors.shape[1])))

    @functools.cached_property
    def _text_side(self) -> TextSource | None:
        """The text tower that was trained together with the picture tower, as CLIP's was."""
        tower = self.spec.record
        if not tower.is_tower or tower.objects:
            return None
        if not picture_family(tower.name, tower.revision).shares_space:
            return None
        try:
            return self.towers.text_tower(tower.name)
        except UserError as error:  # a checkpoint may hold the picture side alone
            logger.warning(f"The class names cannot be compared with the pictures: {error}")
            return None


def pooled(features: Features, places: np.ndarray, width: int) -> Float[np.ndarray, "rows width"]:
    """For each row of `places`, the mean of the pooled vectors of those rows of the features."""
    vectors, has_whole = np.empty((len(places), width), np.float32), features.whole_picture
    for start in range(0, len(places), _IMAGES_PER_READ):
        part = slice(start, start + _IMAGES_PER_READ)
        regions = features.images.read(places[part])
        vectors[part] = picture_blocks(regions.features, regions.mask, False, has_whole)
    return vectors


@dataclasses.dataclass(frozen=True)
class Towers:
    """Loads each picture tower and each source once, for a run, a study or a classifier.

    Attributes:
        precision: the number type that they compute in.
        cache: where their outputs are kept, so that nothing is encoded twice.
    """

    precision: str = "float32"
    cache: VectorCache | None = dataclasses.field(default_factory=VectorCache)
    _sources: dict[str | Extractor, Source] = dataclasses.field(default_factory=dict)
    _encoders: dict[Extractor, PictureEncoder | Detector] = dataclasses.field(default_factory=dict)
    _cross_modal: dict[str | Extractor, CrossModalEncoder] = dataclasses.field(default_factory=dict)
    _in_precision: dict[str, "Towers"] = dataclasses.field(default_factory=dict)

    def with_precision(self, precision: str) -> "Towers":
        """Others that compute in this number type, and that are also loaded only once."""
        if precision == self.precision:
            return self
        return self._in_precision.setdefault(precision, Towers(precision, self.cache))

    def needed_by(self, model: ModelConfig) -> "Towers":
        """The same without those that the model does not read, whose memory can then be freed."""
        records = {model.extractor, *(spec.record for spec in model.sources)}
        loaded: dict[str, Any] = {
            name: {key: each for key, each in getattr(self, name).items() if key in records}
            for name in ("_sources", "_encoders", "_cross_modal")
        }
        return dataclasses.replace(self, **loaded, _in_precision={})

    def cross_modal(self, given: str | Extractor) -> CrossModalEncoder:
        """The cross-modal model of this name, or the one that a model recorded."""
        if given not in self._cross_modal:
            encoder = CrossModalEncoder(given, self.precision)
            self._cross_modal.update({given: encoder, encoder.extractor: encoder})
        return self._cross_modal[given]

    def names_cross_modal(self, name: str) -> bool:
        """Whether a name is a cross-modal model's. Only a new one costs a request to the Hub."""
        if name in self._sources or name.partition(":")[0] in _FAMILIES:
            return False
        return name in self._cross_modal or is_cross_modal(name)

    def source(self, given: str | Extractor) -> Source:
        """The source of this name, or the one that a model recorded."""
        if given not in self._sources:
            name = given.name if isinstance(given, Extractor) else given
            source = _FAMILIES.get(name.partition(":")[0], TextSource)(given, self.precision)
            self._sources.update({given: source, source.spec.record: source})
            self._sources.setdefault(source.spec.record.name, source)
        return self._sources[given]

    def text_tower(self, given: str | Extractor) -> TextSource:
        """The same, for a source that must also give a vector for each token."""
        source = self.source(given)
        if not isinstance(source, TextSource):
            raise UserError(f"{source.spec.name} is no text tower; name one last in text_towers.")
        return source

    def picture_encoder(self, model: ModelConfig) -> PictureEncoder | Detector | None:
        """The model's frozen picture tower or detector, if it has one."""
        tower = model.extractor
        if not (tower and tower.is_tower) or model.tuned_picture:
            return None
        if tower not in self._encoders:
            self._encoders[tower] = picture_encoder(tower, precision=self.precision)
        return self._encoders[tower]

    def named(self, specs: Sequence[BlockSpec]) -> list[Source]:
        def source_of(spec: BlockSpec) -> Source:
            if spec.question:
                return CrossModalSource(spec, self.cross_modal(spec.record))
            if spec.coding:
                return ColumnSource(spec)
            source = self.source(spec.record)
            return source.reading(spec) if isinstance(source, TextSource) else source

        return list(map(source_of, specs))

    def seconds(self, rows: Rows, model: ModelConfig) -> float:
        """About how long `vectors` would take. A registered source's time is not known."""
        costs = [
            (source.operations(rows, self.cache), source.encoder.extractor.precision)
            for source in self.named(model.sources)
            if isinstance(source, TextSource | CrossModalSource)
        ]
        if isinstance(encoder := self.picture_encoder(model), PictureEncoder):
            pictures = rows.used_pictures()
            costs.append((encoder.operations(pictures, self.cache), encoder.extractor.precision))
        return sum(seconds_for(*each) for each in costs)

    def sources_of(self, model: ModelConfig) -> list[Source]:
        """The source of each block that a two-tower model reads, before any fine-tuning."""
        assert model.task
        pictures = [
            PictureSource(spec, slice(slot, slot + 1) if model.task.ordered else slice(None), self)
            for slot, spec in enumerate(picture_specs(model))
        ]
        return [*pictures, *self.named(model.sources)]

    def tokenizers(self, specs: Sequence[BlockSpec]) -> dict[str, Tokenizer]:
        """The tokenizer of each text tower among these sources, by the tower's name."""
        towers = (each for each in self.named(specs) if isinstance(each, TextSource))
        return {each.spec.record.name: each.encoder.tokenizer for each in towers}

    def encoded(self, rows: Rows, model: ModelConfig) -> Rows:
        """The rows with the model's number of images each, and with those images' features."""
        assert model.task
        count = model.task.num_images
        slots = count if model.task.ordered else max(1, *map(len, rows.images))
        images = [(ids + (NO_IMAGE,) * slots)[:slots] for ids in rows.images]
        rows = dataclasses.replace(rows, images=images)
        if model.tuned_picture:
            return rows
        pictures = rows.used_pictures()
        if encoder := self.picture_encoder(model):
            shape = len(pictures), encoder.num_regions, model.feature_size
            found = encoder.images(pictures, self.cache)
            features = Features.in_memory(found, shape, has_whole_picture(model.extractor))
        else:
            features = Features.precomputed(pictures, model)
        return dataclasses.replace(rows, features=features)

    def vectors(self, rows: Rows, model: ModelConfig) -> list[Float[np.ndarray, "rows width"]]:
        """Each block of these rows, for a model that reads only pooled vectors."""
        encoded = self.encoded(rows, model)
        return [source.vectors(encoded, self.cache) for source in self.sources_of(model)]

    def linear_model(
        self,
        table: Table,
        extractor: epath.PathLike | None = None,
        text_towers: Sequence[epath.PathLike] | None = None,
    ) -> ModelConfig:
        """A linear head on the towers that a table needs, which are checked against its rows.

        `extractor` names the picture tower. Where it or `text_towers` is unset, the defaults apply.
        """
        if isinstance(text_towers, str | os.PathLike):
            text_towers = [text_towers]
        task, columns, rows = table.task, table.columns, Rows.of_table(table)
        texts = (rows.column(each) for each in (None, *range(len(columns.texts))))
        sentences = [without_markup(text) for cells in texts for text in cells if text]
        if text_towers is None:
            text_towers = languages.default_text_towers(sentences)
        sources = [self.source(os.fspath(name)) for name in text_towers if sentences]
        towers = [each.spec for each in sources if isinstance(each, TextSource)]
        remedy = f"--text_towers={languages.MULTILINGUAL}"
        languages.require_known_language(sentences, self.tokenizers(towers), remedy)
        specs = [dataclasses.replace(each.spec, whole=each.spec in towers) for each in sources]
        for place, name in enumerate(columns.texts):
            specs += [
                dataclasses.replace(
                    each, name=f"{name} ({each.record.short_name})", column=place, whole=True
                )
                for each in towers
            ]
        specs += [column_spec(columns.fields[at], at, each) for at, each in table.codings.items()]
        model = ModelConfig(linear_architecture(), 0, 0, task, sources=tuple(specs))
        if not task.num_images:
            require(specs, "The table has no pictures, so --text_towers must name a tower.")
            return model
        picture_tower = os.fspath(extractor or DEFAULT_PICTURE_TOWER)
        encoder = PictureEncoder(picture_tower, POOLED, self.precision)
        self._encoders[encoder.extractor] = encoder
        return dataclasses.replace(model, feature_size=encoder.width, extractor=encoder.extractor)
