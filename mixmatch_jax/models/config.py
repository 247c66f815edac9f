"""A model's configuration: its architecture, the features it reads, and how it computes."""

import dataclasses
import types
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self, get_args, get_origin, get_type_hints

from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import POOLED, Extractor, has_whole_picture
from mixmatch_jax.task import Task

LXMERT, SINGLE_STREAM, TWO_TOWERS, BLIP = "lxmert", "single_stream", "two_towers", "blip"
ENCODERS = (LXMERT, SINGLE_STREAM)
"""The backbones that are an `Encoder`. Two towers can use either of them for fusion."""
BUILT_IN_BACKBONES = (*ENCODERS, TWO_TOWERS, BLIP)
PAIR, ANSWERS = "pair", "answers"
"""The kinds of the two blocks that a cross-modal model gives."""
COLUMN = "column"
"""The kind of a feature column's block."""
NUMBER, DATE, CATEGORY = "number", "date", "category"
WHOLE_TOWER = -1
"""The number of tuned layers that stands for all of them, with a tower's other weights."""
REGION_ENCODERS = ("transformer", "mean", "gcn", "gat", "local")


@dataclasses.dataclass(frozen=True)
class FamilyConfig:
    """The config of one family of models. `family` names it in model.json and in messages."""

    family: ClassVar[str]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return _as_type(cls, fields)


def _as_type(kind: Any, value: Any) -> Any:
    """A JSON value, with the dataclasses and tuples that the annotation `kind` asks for."""
    if value is None:
        return None
    if get_origin(kind) is types.UnionType:  # `X | None`
        return _as_type(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(_as_type(get_args(kind)[0], each) for each in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        kinds = get_type_hints(kind)
        return kind(**{name: _as_type(kinds[name], each) for name, each in value.items()})
    return value


@dataclasses.dataclass(slots=True)
class LayerSizes:
    """The sizes of one transformer layer: hidden size, attention heads and feed-forward size."""

    width: int = 768
    num_heads: int = 12
    mlp_width: int = 3072

    def validate(self) -> None:
        require(
            self.num_heads > 0 and self.width % self.num_heads == 0,
            f"A width of {self.width} does not divide into {self.num_heads} heads; "
            "change num_heads.",
        )

    def operations(self, tokens: int) -> int:
        """The floating-point operations of one layer on a sequence of this length."""
        return 4 * tokens * self.width * (2 * self.width + self.mlp_width + tokens)


@dataclasses.dataclass(slots=True)
class Architecture(LayerSizes):
    """The backbone and its sizes, which are the `model.*` settings. The defaults are LXMERT's.

    Attributes:
        language_layers: how many layers see only the words.
        object_layers: how many layers see only the regions of one picture.
        cross_layers: how many layers follow those and see both modalities. For two towers without
            fusion, the number of adapters. For BLIP, how many of its top layers are fine-tuned, or
            -1 for all.
        max_positions: the most tokens that a sentence can have.
        backbone: "lxmert" keeps a stream for each modality, and the two attend to each other.
            "single_stream" joins them into one sequence. "two_towers" reads the outputs of
            pre-trained picture and text towers. "blip" fine-tunes BLIP's cross-modal layers. Any
            other name is a registered backbone's.
        co_attention: gives each direction of LXMERT's cross-attention its own weights. A classifier
            needs two or more cross layers for it, since the head reads the first word, which the
            regions' output of the last layer cannot reach.
        box_embeddings: whether a single stream embeds its regions' boxes. VisualBERT does not.
        region_encoder: the type of the object layers: transformer, mean, gcn, gat or local.
        neighbors: how many of the nearest regions each region reads in mean, gcn and gat. In local,
            how many cells its window holds at least, besides its own.
        across_images: puts all of a row's pictures or frames into one single stream, with an
            embedding of their order.
        fusion: for two towers, adds the layers of "lxmert" or "single_stream" over their tokens.
        tuned_picture_layers: for two towers and BLIP, how many of the picture tower's top layers
            are fine-tuned, or -1 for the whole tower.
        tuned_text_layers: the same for the last text tower.
        lora_rank: above 0, BLIP's tuned layers learn only updates of this rank (LoRA).
    """

    language_layers: int = 9
    object_layers: int = 5
    cross_layers: int = 5
    max_positions: int = 512
    backbone: str = LXMERT
    co_attention: bool = False
    box_embeddings: bool = True
    region_encoder: str = "transformer"
    neighbors: int = 8
    across_images: bool = False
    fusion: str | None = None
    tuned_picture_layers: int = 0
    tuned_text_layers: int = 0
    lora_rank: int = 0

    @property
    def fuses(self) -> bool:
        """Whether cross layers read the tokens of pre-trained towers."""
        return bool(self.fusion) or self.backbone == BLIP

    @property
    def reads_only_vectors(self) -> bool:
        """Whether the model is two frozen towers without fusion, and so reads no tokens."""
        reads_more = self.fusion or self.tuned_picture_layers or self.tuned_text_layers
        return self.backbone == TWO_TOWERS and not reads_more

    def require_co_attention_has_effect(self) -> None:
        """For a new classifier. It is no part of `validate`, which stored models must pass too."""
        require(
            not self.co_attention or self.cross_layers > 1,
            "co_attention has no effect, as the model has one cross layer; leave it unset, or use "
            "2 or more cross layers.",
        )

    def validate(self) -> None:
        require(
            self.fusion in (None, "", *ENCODERS),
            f"model.fusion is {self.fusion!r}; use {' or '.join(ENCODERS)}, or leave it empty.",
        )
        encoder = self.fusion or self.backbone
        minimums = {
            "language_layers": 0,
            "object_layers": 0,
            "cross_layers": 1 if encoder in ENCODERS else WHOLE_TOWER if encoder == BLIP else 0,
            "lora_rank": 0,
            "tuned_picture_layers": WHOLE_TOWER,
            "tuned_text_layers": WHOLE_TOWER,
        }
        for name, size in dataclasses.asdict(self).items():
            if type(size) is int:
                least = minimums.get(name, 1)
                require(size >= least, f"The model's {name} is {size}; use {least} or more.")
        if encoder == LXMERT:
            require(self.box_embeddings, "LXMERT always embeds boxes; leave box_embeddings on.")
        else:
            require(not self.co_attention, "co_attention needs two streams; use lxmert with it.")
        require(
            self.region_encoder in REGION_ENCODERS,
            f"No region_encoder {self.region_encoder!r}; choose from {', '.join(REGION_ENCODERS)}.",
        )
        require(
            self.object_layers or self.region_encoder == "transformer",
            "region_encoder chooses the kind of the object layers, and there are none; "
            "set model.object_layers to 1 or more.",
        )
        require(
            encoder == SINGLE_STREAM or not self.across_images,
            "across_images needs one stream; use single_stream with it.",
        )
        LayerSizes.validate(self)


def small_architecture() -> Architecture:
    """The default model, which is small enough to train on a CPU."""
    return Architecture(
        width=64, num_heads=4, mlp_width=128, language_layers=1, object_layers=0, cross_layers=2
    )


@dataclasses.dataclass(frozen=True)
class Question:
    """What a cross-modal model is asked about each row.

    Attributes:
        prompt: the question, in which "{sentence}" stands for the row's sentence.
        answers: the answers that are scored.
        classes: the class that each of those stands for, or "" if that is not known.
        grid: unless `POOLED`, the model does not encode the pictures, but reads this grid of the
            tokens that its picture tower has given already.
    """

    prompt: str
    answers: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    grid: int = POOLED


@dataclasses.dataclass(frozen=True)
class Coding:
    """How a feature column's cells become a vector.

    Attributes:
        kind: `NUMBER`, `DATE` or `CATEGORY`.
        words: the categories, which among numbers or dates are the cells that hold other text.
        knots: some quantiles of the numbers or dates, or all of them if they are few.
        style: how to read a cell that makes sense in two ways, if the column's other cells told.
        unit: the one that may follow a number.
    """

    kind: str
    words: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()
    style: str | None = None
    unit: str = ""


@dataclasses.dataclass(frozen=True)
class BlockSpec:
    """Describes one block of the vector that a two-tower model reads.

    Attributes:
        name: what reports call it.
        kind: "picture", "text" or, if it reads both, "pair". A cross-modal model also has a block
            of "answers", which holds their scores, and a feature column has a "column".
        record: identifies what computes the block, so that it can be loaded again.
        normalized: whether a vector's length means nothing, so that it is scaled to 1. Otherwise
            the block is only centred, and its vectors should have lengths of about 1.
        question: what is asked, if the block is a cross-modal model's.
        column: which of the `Rows.fields` it reads, if any.
        coding: how a feature column is read.
        whole: whether a text tower reads HTML as its text and long text in pieces, or just cuts it.
    """

    name: str
    kind: str
    width: int
    record: Extractor
    normalized: bool = True
    question: Question | None = None
    column: int | None = None
    coding: Coding | None = None
    whole: bool = False


@dataclasses.dataclass(frozen=True)
class ModelConfig(FamilyConfig):
    """Everything that fixes a model's weight shapes and its inputs. `model.json` stores it.

    Attributes:
        feature_size: the length of each region's feature vector.
        task: what the head predicts. A model without a task has no head.
        extractor: the source of the picture features that the model was trained on.
        sources: for two towers, the blocks that the model reads after those of the pictures.
        columns: the training table's column names, as the fields of `Columns`.
        word_width: with fusion, the length of the last text tower's token vectors.
        tuned_picture: the `PictureConfig`, as a dictionary, of a fine-tuned picture tower. Its
            weights are then part of the model's.
        tuned_text: the same for a fine-tuned text tower, with its `TextConfig`.
        tuned_cross: the `BlipConfig` of the first source, if the model holds its top layers.
    """

    family: ClassVar[str] = "a vision-and-language model"

    architecture: Architecture
    vocab_size: int
    feature_size: int
    task: Task | None = None
    extractor: Extractor | None = None
    sources: tuple[BlockSpec, ...] = ()
    columns: dict[str, Any] | None = None
    word_width: int = 0
    tuned_picture: dict[str, Any] | None = None
    tuned_text: dict[str, Any] | None = None
    tuned_cross: dict[str, Any] | None = None

    @property
    def frozen_sources(self) -> tuple[BlockSpec, ...]:
        return self.sources[:-1] if self.tuned_text else self.sources

    @property
    def text_towers(self) -> list[Extractor]:
        """What --text_towers names: the frozen sources that need no question and no coding."""
        specs = (spec for spec in self.frozen_sources if not (spec.question or spec.coding))
        return list(dict.fromkeys(spec.record for spec in specs))

    @property
    def fields(self) -> list[str]:
        """The names of the columns that it reads besides the sentence and the pictures."""
        return [
            name for kind in ("texts", "features") for name in (self.columns or {}).get(kind, ())
        ]

    @property
    def codings(self) -> dict[int, Coding]:
        """Those of the feature columns, by their places among the `fields`."""
        return {s.column: s.coding for s in self.sources if s.coding and s.column is not None}

    @property
    def towers(self) -> list[Extractor]:
        """The pre-trained models that it needs beside its own weights, the pictures' first."""
        pictures = [self.extractor] if self.extractor and not self.tuned_picture else []
        records = [*pictures, *(spec.record for spec in self.frozen_sources)]
        return [each for each in dict.fromkeys(records) if each.is_tower]

    def moved(self, places: Mapping[Extractor, str]) -> "ModelConfig":
        """The same model, with these towers in other places."""

        def at_its_place(tower: Any) -> Any:
            if not tower or places.get(tower, tower.name) == tower.name:
                return tower
            return dataclasses.replace(tower, name=places[tower], revision=None)

        sources = [dataclasses.replace(s, record=at_its_place(s.record)) for s in self.sources]
        pictures = at_its_place(self.extractor)
        return dataclasses.replace(self, extractor=pictures, sources=tuple(sources))


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a model is run. The weights are the same float32 arrays under any of these settings.

    Attributes:
        dtype: the number type of the activations and matrix products.
        dropout: the dropout rate in training.
        rematerialize: recomputes each layer's activations in the backward pass, to save memory.
    """

    dtype: str = "float32"
    dropout: float = 0.1
    rematerialize: bool = False


class DataShape(Protocol):
    """The properties of a data source that a model must match, such as a `Dataset`'s."""

    @property
    def task(self) -> Task: ...

    @property
    def feature_size(self) -> int: ...

    @property
    def extractor(self) -> Extractor | None: ...


def same_features(model: ModelConfig, data: DataShape) -> bool:
    """Whether the data holds the picture features that the model was trained on.

    Where either records no extractor, only the features' size can be compared.
    """
    trained_on, given = model.extractor, data.extractor
    if model.feature_size != data.feature_size:
        return False
    if trained_on is None or given is None:
        return True
    sizes = model.architecture
    reads_pooled = sizes.backbone == TWO_TOWERS and not sizes.fusion and trained_on.grid == POOLED
    if reads_pooled and has_whole_picture(given):
        # The first region of such a grid is the pooled vector, and the loader keeps only that one.
        trained_on = dataclasses.replace(trained_on, grid=given.grid)
    return trained_on.matches(given)


def require_same_features(model: ModelConfig, data: DataShape, remedy: str) -> None:
    require(
        same_features(model, data),
        f"The model reads {model.feature_size} features per region from "
        f"{model.extractor or 'its extractor'}, and the data has {data.feature_size} from "
        f"{data.extractor or 'its own'}; {remedy}.",
    )
