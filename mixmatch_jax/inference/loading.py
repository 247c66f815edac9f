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
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.two_towers import TWO_TOWERS
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.saved_model import SavedModel, load_model

FIT_RECORD = "fit.json"
LABELED_ROWS = "labeled_rows.json"


def load(
    folder: epath.PathLike,
    *,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    precision: str = "auto",
    max_tokens: int | None = None,
) -> Classifier:
    """Opens any model that has a head, from `fit`, `train` or `convert`.

    Args:
        folder: the model's folder.
        extractor: where its picture tower is now, if that was a folder and has moved.
        text_towers: the same for its text towers, in their order.
        precision: the number type to compute in: float32, bfloat16 or auto.
        max_tokens: where to cut sentences. Unset, where the model's training did.
    """
    saved = with_token_limit(load_model(folder), max_tokens)
    task_of(saved)
    own, recorded, pictures = saved.config.extractor, saved.config.frozen_text_towers, None
    if own and own.is_tower and not saved.config.tuned_picture:
        pictures = picture_encoder(_found(own, extractor, "extractor"), precision=precision)
    if text_towers is None:  # one folder may hold both towers
        shared = [bool(extractor and own and own.name == each.name) for each in recorded]
        places = [extractor if moved else None for moved in shared]
    else:
        places = [text_towers] if isinstance(text_towers, str | os.PathLike) else list(text_towers)
    require(
        len(places) == len(recorded),
        f"The model has {len(recorded)} text tower(s); give --text_towers one place for each.",
    )
    texts = [
        TextEncoder(_found(tower, place, "text_towers"), precision)
        for tower, place in zip(recorded, places, strict=True)
    ]
    record = folders.as_path(folder) / FIT_RECORD
    summary = folders.read_json(record).get("summary") if record.exists() else None
    return Classifier(saved, pictures, texts, precision, summary)


def with_token_limit(saved: SavedModel, max_tokens: int | None) -> SavedModel:
    if max_tokens is None:
        return saved
    require(max_tokens >= 3, f"max_tokens is {max_tokens}; use 3 or more.")
    require(
        saved.config.architecture.backbone != TWO_TOWERS or saved.config.architecture.fusion,
        "Text towers cut sentences at their own limits; leave max_tokens unset for this model.",
    )
    return dataclasses.replace(saved, max_tokens=max_tokens)


def _found(tower: Extractor, place: epath.PathLike | None, flag: str) -> Extractor:
    if place and os.fspath(place) != tower.name:
        return dataclasses.replace(tower, name=os.fspath(place), revision=None)
    require(
        not os.path.isabs(tower.name) or os.path.exists(tower.name),
        f"The model was trained on features from the tower in {tower.name}, and that folder is "
        f"gone; say where it is now with --{flag}.",
    )
    return tower
