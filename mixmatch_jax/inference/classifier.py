"""A trained model that classifies raw sentences and pictures, and `load`, which opens one."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.data.batching.loaders import Loader
from mixmatch_jax.data.dataset import ImageFeatures
from mixmatch_jax.data.encoders import BLANK_PICTURE, TowerRunner
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.languages import warn_of_unreadable
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.media.pictures import InMemory
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import Diverged, Problems, require
from mixmatch_jax.heads.review import TARGET_ACCURACY, Review, require_target
from mixmatch_jax.inference.arguments import (
    INPUT,
    columns_of,
    expand_videos,
    fields_of,
    naming_unreadable,
    rows_from_arguments,
)
from mixmatch_jax.inference.predictor import Outputs, Predictor, task_of
from mixmatch_jax.models.config import PAIR, ModelConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime.progress import progress_bar
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.task import MULTIPLE, scores_of
from mixmatch_jax.weights.saved_model import FIT_RECORD, REVIEW, SavedModel, load_model
from mixmatch_jax.weights.standalone import save_classifier

_BYTES_PER_CHUNK = 64 * 2**20
_MAX_ROWS_PER_CHUNK = 2048
_MAX_ROWS_TO_ASK = 16_384  # a cross-modal model encodes a picture once in each chunk
_USUAL_DETECTIONS = 36  # regions per image, assumed when sizing chunks of precomputed features


class Answer(NamedTuple):
    """What a model says of one row.

    Attributes:
        prediction: the class's name. Several classes are joined by the model's label separator.
        confidence: the model's own estimate of the chance that the prediction is right.
        review: whether a person should check it, for the other rows to reach the target accuracy.
    """

    prediction: str
    confidence: float
    review: bool
    probabilities: dict[str, float]


class Classifier:
    """A trained model with its towers, as `mixmatch_jax.load` and `mixmatch_jax.fit` return it.

    `predict`, `predict_proba`, `answers` and `embed` take `sentences` and `images`, with one entry
    for each row. An entry of `images` is a path, a file's bytes, a PIL image, or a list of those.
    An entry is None where a row lacks it, and an argument is None where every row does. A DataFrame
    with the model's columns stands for both. Several threads may call a classifier at once.

    Attributes:
        classes: the class names, in the order of the columns of `predict_proba`.
        summary: the summary that `fit` printed, or None if `fit` did not make the model.
        accuracy: what `fit` said to expect on new rows, or None where it stated no figure.
        interval: the 95% interval around that.
        gain: how much of the accuracy the unlabelled rows brought, where that is known.
    """

    def __init__(
        self, saved: SavedModel[ModelConfig], towers: Towers, predictor: Predictor | None = None
    ) -> None:
        """`predictor` is that of an earlier model with the same config, to spare a compilation."""
        self.saved, self.config, self.task = saved, saved.config, task_of(saved)
        self.classes, record = self.task.classes, saved.records.get(FIT_RECORD, {})
        self.summary, self.accuracy, self.gain = map(record.get, ("summary", "accuracy", "gain"))
        self.interval = tuple(record["interval"]) if record.get("interval") else None
        self._review = Review(**saved.records[REVIEW]) if REVIEW in saved.records else None
        self.towers = towers = towers.needed_by(self.config)
        self._backbone = backbone_of(self.config)
        self.reads_text = self._backbone.reads_text(self.config)
        # These load the towers, so that threads need not.
        self.picture_encoder = towers.picture_encoder(self.config)
        self._tokenizers = self._backbone.tokenizers(saved, towers, "its own")
        sharding = Sharding(devices=jax.local_devices())
        self.predictor = predictor or Predictor.of(
            saved, towers.precision, sharding, with_features=True
        )
        self._weights = self.predictor.blueprint.for_inference(sharding.move(saved.weights))

    def replaced_by(self, saved: SavedModel[ModelConfig]) -> "Classifier":
        """A later model, which shares this one's towers and compiled programs where it can."""
        return Classifier(
            saved, self.towers, self.predictor if saved.config == self.config else None
        )

    def warmed_up(self) -> Self:
        """Compiles what rows of the usual sizes need, so that the first callers do not wait."""
        config, picture = self.config, BLANK_PICTURE
        sources = self.towers.named(config.frozen_sources)
        for encoder in (self.picture_encoder, *(getattr(s, "encoder", None) for s in sources)):
            if isinstance(encoder, TowerRunner):
                encoder.warm_up()
        if not (self.picture_encoder or config.tuned_picture):
            regions = np.ones((_USUAL_DETECTIONS, config.feature_size + 4), np.float32)
            picture = ImageFeatures("", *np.hsplit(regions, [-4]))  # type: ignore[assignment]
        asks = any(spec.question for spec in config.sources)
        lengths = (1,) if config.architecture.reads_only_vectors and not asks else (4, 20, 36, 52)
        for words, count in itertools.product(lengths, (1, 3)):
            images, fields = ("blank",) * self.task.num_images, ("",) * len(config.fields)
            inputs = [""] * count, ["a " * words] * count, [images] * count, {"blank": picture}
            list(self.outputs(Rows(*inputs, fields=[fields] * count)))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the weights, and only names the towers, which are loaded again."""
        return Classifier, (self.saved, Towers(self.towers.precision, cache=None))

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

    def answers(
        self, sentences: Any = None, images: Any = None, target_accuracy: float = TARGET_ACCURACY
    ) -> list[Answer]:
        """Each row's prediction, with its confidence and whether a person should review it."""
        require_target(target_accuracy)
        parts = self._checked_outputs(sentences, images)
        return [answer for each in parts for answer in self.answers_of(each, target_accuracy)]

    def answers_of(self, outputs: Outputs, target_accuracy: float) -> Iterator[Answer]:
        """A model without `fit`'s held-out labels and table is taken at its own confidence."""
        task, probabilities = self.task, outputs.probabilities
        confidences = task.confidence(probabilities)
        flags = confidences < target_accuracy
        if self._review:
            flags = self._review.flags(task, *outputs, target_accuracy)
        for row, label in enumerate(task.decide(probabilities)):
            chances = dict(zip(self.classes, probabilities[row].tolist(), strict=True))
            yield Answer(task.text(label), float(confidences[row]), bool(flags[row]), chances)

    def save(self, folder: epath.PathLike, standalone: bool = False) -> None:
        """Saves it in a new folder, or in place of an earlier fit.

        A `standalone` folder also holds the towers, and so loads without the Hugging Face Hub.
        """
        save_classifier(self.saved, folder, standalone)

    def embed(self, sentences: Any = None, images: Any = None) -> Float[np.ndarray, "rows width"]:
        """Each row's feature vector, which is the input of the classification head."""
        parts = [each.features for each in self._checked_outputs(sentences, images)]
        return np.concatenate(parts or [np.empty((0, 0), np.float32)])

    def problem(
        self, sentence: str, images: Sequence[str], fields: Sequence[str] = ()
    ) -> str | None:
        """Why the model cannot read a row, if it cannot."""
        count = self.task.num_images
        if count and any(images) and self.task.ordered and len(images) != count:
            return f"the model takes {count} image(s) with a sentence, and got {len(images)}"
        if self.config.architecture.across_images and len(images) > count:
            return f"the model takes at most {count} pictures or frames, and got {len(images)}"
        has_input = (sentence and self.reads_text) or (count and any(images)) or any(fields)
        if not has_input and (self.reads_text or count):
            return f"it has no {'sentence' if self.reads_text else 'picture'} for the model to read"
        return self._backbone.sentence_problem(self.saved, sentence)

    def outputs(
        self, rows: Rows, cache: VectorCache | None = None, *, progress: bool = False
    ) -> Iterator[Outputs]:
        """Yields the results in order, a chunk of rows at a time so that memory stays bounded.

        No row may have a `problem`.
        """
        regions = self.picture_encoder.num_regions if self.picture_encoder else _USUAL_DETECTIONS
        row_bytes = 4 * self.task.num_images * regions * self.config.feature_size
        asks = any(spec.question for spec in self.config.sources)
        most = _MAX_ROWS_TO_ASK if asks else _MAX_ROWS_PER_CHUNK
        size = min(most, max(1, _BYTES_PER_CHUNK // max(1, row_bytes)))
        towers = dataclasses.replace(self.towers, cache=cache)
        warn_of_unreadable(rows.sentences, self._tokenizers)
        with progress_bar(
            None, "rows", len(rows), leave=False, unit="", delay=5, disable=not progress
        ) as bar:
            for chunk in rows.chunks(size):
                encoded = towers.encoded(chunk, self.config)
                yield self.outputs_of(self._backbone.inputs(self.saved, encoded, towers))
                bar.update(len(chunk))

    def outputs_of(self, loader: Loader) -> Outputs:
        try:
            return self.predictor.outputs(self._weights, loader)
        except Diverged as error:
            raise Diverged(
                f"{error}; check the input features for extreme values, or train the model again "
                "with a lower learning rate."
            ) from None

    def table_outputs(self, table: Table, options: Options) -> Iterator[Outputs]:
        """The `outputs` for a table's usable rows."""
        return self.outputs(Rows.of_table(table), options.prediction_cache(), progress=True)

    def _check_kind(self, picture: object) -> None:
        """Raises ValueError if it is no picture for a tower, or no features for a model without."""
        has_tower, width = (
            self.picture_encoder or self.config.tuned_picture,
            self.config.feature_size,
        )
        if has_tower and isinstance(picture, ImageFeatures):
            raise ValueError("the model reads pictures, and this is a file of features")
        if isinstance(picture, ImageFeatures) and (found := picture.features.shape[1]) != width:
            raise ValueError(f"the model reads {width} features per region, and this has {found}")
        if self.task.num_images and not has_tower and isinstance(picture, InMemory):
            origin = self.config.extractor or "a detector"
            raise ValueError(f"the model reads precomputed features from {origin}; give .npz files")

    def _checked_outputs(self, sentences: Any, images: Any) -> Iterator[Outputs]:
        fields = fields_of(sentences, self.config)
        arguments = columns_of(sentences, images, self.config, self.reads_text)
        rows = expand_videos(rows_from_arguments(*arguments, fields), self.config.columns)
        problems = Problems()
        for index, row in enumerate(zip(rows.sentences, rows.images, strict=True)):
            if problem := self.problem(*row, fields[index] if fields else ()):
                problems.add(f"row {index}", problem, index)
            with problems.noting(f"row {index}", index):
                for key in filter(None, rows.images[index]):
                    self._check_kind(rows.pictures[key])
        problems.require_none(INPUT)
        with naming_unreadable(rows):
            yield from self.outputs(rows)


def load(
    folder: epath.PathLike,
    *,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    cross_modal: Sequence[epath.PathLike] | None = None,
    precision: str = "auto",
    max_tokens: int | None = None,
) -> Classifier:
    """Opens any model that has a classification head, from `fit`, `train` or `convert`.

    Args:
        folder: the model's folder.
        extractor: where its picture tower is now, if that was a folder and has moved.
        text_towers: the same for its text towers, in their order.
        cross_modal: the same for its cross-modal models.
        precision: the number type to compute in: float32, bfloat16, int8 or auto.
        max_tokens: cuts sentences to this many tokens. Unset, the limit that it was trained with.
    """
    saved = located_model(folder, extractor, text_towers, cross_modal, max_tokens)
    return Classifier(saved, Towers(precision))


def located_model(
    folder: epath.PathLike,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    cross_modal: Sequence[epath.PathLike] | None = None,
    max_tokens: int | None = None,
) -> SavedModel[ModelConfig]:
    """What `load` reads, before it loads any tower."""
    saved = with_token_limit(load_model(folder), max_tokens)
    task_of(saved)  # refuses a model without a head
    config = _with_moved_towers(saved.config, extractor, text_towers, cross_modal)
    return dataclasses.replace(saved, config=config)


def with_token_limit(saved: SavedModel, max_tokens: int | None) -> SavedModel:
    """The model with its limit on a sentence's tokens replaced, unless `max_tokens` is None."""
    if max_tokens is None:
        return saved
    require(max_tokens >= 3, f"max_tokens is {max_tokens}; use 3 or more.")
    require(
        "data.max_tokens" in backbone_of(saved.config).settings(saved.config.architecture),
        "Text towers cut sentences at their own limits; leave max_tokens unset for this model.",
    )
    return dataclasses.replace(saved, max_tokens=max_tokens)


def _with_moved_towers(
    config: ModelConfig,
    extractor: epath.PathLike | None,
    text_towers: Sequence[epath.PathLike] | None,
    cross_modal: Sequence[epath.PathLike] | None,
) -> ModelConfig:
    """Points the frozen towers at the places that the user has given."""
    frozen, pictures = config.frozen_sources, config.extractor
    shared = pictures and pictures.name  # a text tower in the picture tower's folder moved with it
    moved: dict[Extractor, str] = {}
    if pictures and pictures in config.towers:
        moved[pictures] = _located(pictures, extractor, "extractor")
    for flag, kind, given, records in (
        ("text_towers", "text tower", text_towers, config.text_towers),
        (
            "cross_modal",
            "cross-modal model",
            cross_modal,
            [s.record for s in frozen if s.kind == PAIR and s.question],
        ),
    ):
        places: Sequence[epath.PathLike | None]
        if given is None:
            places = [extractor if each.name == shared else None for each in records]
        else:
            places = [given] if isinstance(given, str | os.PathLike) else given
        require(
            len(places) == len(records),
            f"The model has {len(records)} {kind}(s); give --{flag} one place for each.",
        )
        moved |= {r: _located(r, place, flag) for r, place in zip(records, places, strict=True)}
    return config.moved(moved)


def _located(tower: Extractor, place: epath.PathLike | None, flag: str) -> str:
    """Where the tower is, which is `place` if the user has given one with `flag`."""
    if place and os.fspath(place) != tower.name:
        return os.fspath(place)
    require(
        not os.path.isabs(tower.name) or os.path.exists(tower.name),
        f"The model was trained on features from the tower in {tower.name}, and that folder is "
        f"gone; say where it is now with --{flag}.",
    )
    return tower.name
