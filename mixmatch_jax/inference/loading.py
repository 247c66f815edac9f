"""Opening a model folder together with the towers that it was trained on."""

import dataclasses
import os
from collections.abc import Sequence

from etils import epath

from mixmatch_jax.data.detection import picture_encoder
from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.errors import require
from mixmatch_jax.inference.batched import task_of
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.two_towers import TWO_TOWERS
from mixmatch_jax.weights.saved_model import FIT_RECORD, SavedModel, load_model
from mixmatch_jax.weights.saved_model import LABELED_ROWS as LABELED_ROWS


def load(
    folder: epath.PathLike,
    *,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    precision: str = "auto",
    max_tokens: int | None = None,
) -> Classifier:
    """Opens any model that has a classification head, from `fit`, `train` or `convert`.

    Args:
        folder: the model's folder.
        extractor: where its picture tower is now, if that was a folder and has moved.
        text_towers: the same for its text towers, in their order.
        precision: the number type to compute in: float32, bfloat16 or auto.
        max_tokens: cuts sentences to this many tokens. Unset, the limit that it was trained with.
    """
    saved = with_token_limit(load_model(folder), max_tokens)
    task_of(saved)  # refuses a model without a head before any tower is loaded
    config, pictures = saved.config, None
    if config.extractor and config.extractor.is_tower and not config.tuned_picture:
        tower = _located(config.extractor, extractor, "extractor")
        pictures = picture_encoder(tower, precision=precision)
    places = _text_tower_places(config, extractor, text_towers)
    texts = [
        TextEncoder(_located(tower, place, "text_towers"), precision)
        for tower, place in zip(config.frozen_text_towers, places, strict=True)
    ]
    summary = saved.records.get(FIT_RECORD, {}).get("summary")
    return Classifier(saved, pictures, texts, precision, summary)


def with_token_limit(saved: SavedModel, max_tokens: int | None) -> SavedModel:
    """The model with its limit on a sentence's tokens replaced, unless `max_tokens` is None."""
    if max_tokens is None:
        return saved
    require(max_tokens >= 3, f"max_tokens is {max_tokens}; use 3 or more.")
    require(
        saved.config.architecture.backbone != TWO_TOWERS or saved.config.architecture.fusion,
        "Text towers cut sentences at their own limits; leave max_tokens unset for this model.",
    )
    return dataclasses.replace(saved, max_tokens=max_tokens)


def _text_tower_places(
    config: ModelConfig,
    extractor: epath.PathLike | None,
    text_towers: Sequence[epath.PathLike] | None,
) -> list[epath.PathLike | None]:
    """Where each frozen text tower has moved to, or None for one that has not moved."""
    recorded = config.frozen_text_towers
    if text_towers is None:  # a text tower that shares the picture tower's folder moved with it
        picture_tower = config.extractor and config.extractor.name
        return [extractor if tower.name == picture_tower else None for tower in recorded]
    places = [text_towers] if isinstance(text_towers, str | os.PathLike) else text_towers
    require(
        len(places) == len(recorded),
        f"The model has {len(recorded)} text tower(s); give --text_towers one place for each.",
    )
    return list(places)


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
