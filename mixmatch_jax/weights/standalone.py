"""Saving a classifier in place of an earlier one, with or without copies of its towers."""

import dataclasses
from collections.abc import Mapping, Sequence

from etils import epath

from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.runtime import folders, outputs, staging
from mixmatch_jax.weights.hub import Repository
from mixmatch_jax.weights.saved_model import (
    FIT_RECORD,
    LABELED_ROWS,
    OWN,
    REPORT,
    REVIEW,
    TOWERS,
    SavedModel,
    is_model_folder,
    is_standalone,
    write_model,
)

_FILES_OF_A_FIT = ("model.json", "weights", FIT_RECORD, LABELED_ROWS, REVIEW, REPORT)


def is_fitted(folder: epath.PathLike) -> bool:
    """Whether `fit` wrote the model in this folder."""
    record = folders.as_path(folder) / FIT_RECORD
    return record.exists() and bool(folders.read_manifest(record, "fit"))


def checked_folder(output: epath.PathLike) -> epath.Path:
    """Refuses a folder that holds anything but an earlier fit."""
    return outputs.output_folder(output, _earlier_fit(folders.as_path(output)))


def save_classifier(
    model: SavedModel[ModelConfig],
    output: epath.PathLike,
    standalone: bool = False,
    texts: Mapping[str, str] | None = None,
) -> None:
    """Writes the model, and these further files, completely or not at all."""
    folder = checked_folder(output)
    earlier, towers = _earlier_fit(folder), model.config.towers
    if TOWERS in earlier and any(folders.is_inside(each.name, folder / TOWERS) for each in towers):
        standalone = True  # as they are about to be deleted with the earlier model
    if REPORT in earlier and not texts and (folder / REPORT).exists():
        is_own = folders.read_json(folder / FIT_RECORD) == model.records.get(FIT_RECORD)
        texts = {REPORT: (folder / REPORT).read_text("utf-8")} if is_own else None
    with staging.new_folder(folder, earlier) as draft:
        if standalone:
            model = dataclasses.replace(model, config=_with_copied_towers(model.config, draft))
        write_model(model, draft)
        for name, text in (texts or {}).items():
            folders.write_text(draft / name, text)


def _earlier_fit(folder: epath.Path) -> Sequence[str]:
    """The files that an earlier `fit` wrote, and that may therefore be replaced."""
    if not is_fitted(folder):
        return ()
    return (*_FILES_OF_A_FIT, TOWERS) if is_standalone(folder) else _FILES_OF_A_FIT


def _with_copied_towers(config: ModelConfig, draft: epath.Path) -> ModelConfig:
    """SigLIP's two sides are in one checkpoint, which is copied once."""
    places: dict[tuple[str, str | None], str] = {}
    for tower in config.towers:
        if (tower.name, tower.revision) in places:
            continue
        place = places[tower.name, tower.revision] = f"{OWN}{len(places)}/{tower.short_name}"
        if is_model_folder(source := folders.as_path(tower.name)):
            for name in staging.leaves(folders.contents(source), source):
                if (source / name).is_file():
                    folders.copy(source / name, draft / place / name)
        else:
            Repository.named(tower.name, tower.revision).copy_to(draft / place)
    return config.moved({tower: places[tower.name, tower.revision] for tower in config.towers})
