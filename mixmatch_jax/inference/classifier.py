"""A trained model that classifies raw sentences and pictures, and `load`, which opens one."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import Float
from tqdm.auto import tqdm

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.data.batching.loaders import Loader
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.languages import warn_of_unreadable
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import Diverged, Problems, require
from mixmatch_jax.inference.arguments import (
    INPUT,
    columns_of,
    expand_videos,
    naming_unreadable,
    rows_from_arguments,
)
from mixmatch_jax.inference.predictor import Outputs, Predictor, task_of
from mixmatch_jax.models.config import PAIR, ModelConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.task import MULTIPLE, scores_of
from mixmatch_jax.weights.saved_model import FIT_RECORD, SavedModel, load_model

_BYTES_PER_CHUNK = 64 * 2**20
_MAX_ROWS_PER_CHUNK = 2048
_MAX_ROWS_TO_ASK = 16_384  # a cross-modal model encodes a picture once in each chunk
_USUAL_DETECTIONS = 36  # regions per image, assumed when sizing chunks of precomputed features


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
        self, saved: SavedModel[ModelConfig], towers: Towers, predictor: Predictor | None = None
    ) -> None:
        """`predictor` is that of an earlier model with the same config, to spare a compilation."""
        self.saved, self.config, self.task = saved, saved.config, task_of(saved)
        self.classes, self.summary = (
            self.task.classes,
            saved.records.get(FIT_RECORD, {}).get("summary"),
        )
        self.towers, self._backbone = towers, backbone_of(self.config)
        self.reads_text = self._backbone.reads_text(self.config)
        # These load the towers, so that threads need not.
        self.picture_encoder = towers.picture_encoder(self.config)
        self._tokenizers = self._backbone.tokenizers(saved, towers, "its own")
        sharding = Sharding(devices=jax.local_devices())
        self.predictor = predictor or Predictor.of(
            saved, towers.precision, sharding, with_features=True
        )
        self._weights = self.predictor.blueprint.for_inference(sharding.move(saved.weights))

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

    def problem(self, sentence: str, images: Sequence[str]) -> str | None:
        """Why the model cannot read a row, if it cannot."""
        count = self.task.num_images
        if count and any(images) and self.task.ordered and len(images) != count:
            return f"the model takes {count} image(s) with a sentence, and got {len(images)}"
        if self.config.architecture.across_images and len(images) > count:
            return f"the model takes at most {count} pictures or frames, and got {len(images)}"
        if not ((sentence and self.reads_text) or (count and any(images))):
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
        with tqdm(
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

    def _checked_outputs(self, sentences: Any, images: Any) -> Iterator[Outputs]:
        arguments = columns_of(sentences, images, self.config, self.reads_text)
        rows = expand_videos(rows_from_arguments(*arguments), self.config.columns)
        problems = Problems()
        for index, row in enumerate(zip(rows.sentences, rows.images, strict=True)):
            if problem := self.problem(*row):
                problems.add(f"row {index}", problem, index)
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
        precision: the number type to compute in: float32, bfloat16 or auto.
        max_tokens: cuts sentences to this many tokens. Unset, the limit that it was trained with.
    """
    saved = with_token_limit(load_model(folder), max_tokens)
    task_of(saved)  # refuses a model without a head before any tower is loaded
    config = _with_moved_towers(saved.config, extractor, text_towers, cross_modal)
    return Classifier(dataclasses.replace(saved, config=config), Towers(precision))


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
    if pictures and pictures.is_tower and not config.tuned_picture:
        pictures = _located(pictures, extractor, "extractor")
    moved: dict[Extractor, Extractor] = {}
    for flag, kind, given, records in (
        ("text_towers", "text tower", text_towers, [s.record for s in frozen if not s.question]),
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
    sources = [dataclasses.replace(spec, record=moved[spec.record]) for spec in frozen]
    sources += config.sources[len(frozen) :]
    return dataclasses.replace(config, extractor=pictures, sources=tuple(sources))


def _located(tower: Extractor, place: epath.PathLike | None, flag: str) -> Extractor:
    """The recorded tower, pointed at `place` if the user has given one with `flag`."""
    if place and os.fspath(place) != tower.name:
        return dataclasses.replace(tower, name=os.fspath(place), revision=None)
    require(
        not os.path.isabs(tower.name) or os.path.exists(tower.name),
        f"The model was trained on features from the tower in {tower.name}, and that folder is "
        f"gone; say where it is now with --{flag}.",
    )
    return tower
