"""Refusing a start or a teacher that has seen labels which a run withholds or is scored on.

Rows are compared by a digest of their sentence and images, and not by id, since a table's ids may
be mere row numbers. A model folder without any of the records read here counts as having seen none.
"""

import dataclasses
from typing import Any

from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.data.batching.label_split import LabelSplit
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.seen_labels import SeenLabels, row_digester
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.training.records import run_folder
from mixmatch_jax.weights.saved_model import LABELED_ROWS, SEEN_LABELS

LABEL_SPLIT = "label_split.json"


def split_record(split: LabelSplit) -> dict[str, Any]:
    """The content of a run's `label_split.json`. The fingerprint covers every train row."""
    return {
        "labeled": [example.id for example in split.labeled],
        "fingerprint": migrations.split_fingerprint(*split),
    }


def record(folder: epath.Path, seen: SeenLabels) -> None:
    """Saves which rows' labels a run's model has seen, for later runs and `evaluate` to read."""
    run_folder.write_json(folder / SEEN_LABELS, seen.to_json())


def seen_by(init_from: str | None, dataset: Dataset) -> SeenLabels:
    """The rows whose labels the model in `init_from` is known to have seen."""
    if not init_from:
        return SeenLabels()
    folder = folders.as_path(init_from)
    seen = SeenLabels.of_examples(_labeled_in_same_data(folder, dataset), dataset)
    for name in (LABELED_ROWS, SEEN_LABELS):  # written by `fit`, and by runs
        if (folder / name).exists():
            seen |= SeenLabels.from_json(folders.read_json(folder / name))
    return seen


def require_no_leak(
    model: str, seen: SeenLabels, dataset: Dataset, split: LabelSplit, setting: str = "init_from"
) -> None:
    """Every labelled row of the data that is among `seen` must be one that the run trains on."""
    if not seen.rows:
        return
    digest = row_digester(dataset)
    extra = seen.rows - set(map(digest, split.labeled))
    for name in dataset.splits:
        leaked = [each.id for each in dataset.labeled(name) if digest(each) in extra]
        kind = "withheld" if name == "train" else name
        require(
            not leaked,
            f"{model} was trained on the labels of {len(leaked):,} {kind} rows of this run "
            f"({some_of(leaked)}), which would inflate its scores. Set {setting} to a model that "
            "has seen only labels which this run trains on: a pre-trained one, a run with the "
            "same data.split_seed and no more labels (with very few, set data.every_class=False in "
            "both), or a `fit` on a table whose split column marks the other rows dev or test.",
        )


def _labeled_in_same_data(folder: epath.Path, dataset: Dataset) -> list[Example]:
    """The examples that the run in `folder` had labels for, if its train split is this data's.

    This needs no digests of rows, so it also recognises the same rows with features from another
    extractor, which change them.
    """
    if not (folder / LABEL_SPLIT).exists():
        return []
    recorded = folders.read_json(folder / LABEL_SPLIT)
    ids, train = set(recorded["labeled"]), dataset.splits.get("train", ())
    split = LabelSplit(
        labeled=[each for each in train if each.id in ids],
        unlabeled=[dataclasses.replace(each, label=None) for each in train if each.id not in ids],
    )
    return split.labeled if split_record(split) == recorded else []
