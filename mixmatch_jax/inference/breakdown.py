"""Scores by class, by subset and by linguistic phenomenon."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.text_files import json_rows, read_text
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders

Predictions = Int[np.ndarray, " examples"]
Parts = dict[str, list[int]]
"""The rows that each named part of a split holds."""


def class_scores(
    examples: Sequence[Example], predictions: Predictions, classes: Sequence[str]
) -> dict[str, Any]:
    """`confusion[label][prediction]` is a count. A share of nothing is None."""
    counts = np.zeros((len(classes), len(classes)), int)
    for example, prediction in zip(examples, predictions, strict=True):
        if example.label is not None:
            counts[example.label, prediction] += 1
    if not counts.any():
        return {}
    totals = zip(
        classes,
        *(a.tolist() for a in (counts.diagonal(), counts.sum(0), counts.sum(1))),
        strict=True,
    )
    return {
        "classes": {
            name: {
                "examples": labeled,
                "precision": right / predicted if predicted else None,
                "recall": right / labeled if labeled else None,
            }
            for name, right, predicted, labeled in totals
        },
        "confusion": {
            name: dict(zip(classes, row, strict=True))
            for name, row in zip(classes, counts.tolist(), strict=True)
        },
    }


def read_parts(
    examples: Sequence[Example], subsets: Sequence[epath.PathLike], phenomena: epath.PathLike | None
) -> dict[str, Parts]:
    parts = {}
    if paths := list(map(folders.as_path, subsets)):
        parts["subsets"] = {path.stem: _subset(path, examples) for path in paths}
        require(len(parts["subsets"]) == len(paths), "Two subsets have the same name; rename one.")
    if phenomena:
        parts["phenomena"] = _phenomena(folders.as_path(phenomena), examples)
    return parts


def score_parts(
    examples: Sequence[Example], predictions: Predictions, parts: Parts
) -> dict[str, dict[str, Any]]:
    scores = {}
    for name, rows in parts.items():
        labeled = [row for row in rows if examples[row].label is not None]
        right = sum(examples[row].label == int(predictions[row]) for row in labeled)
        scores[name] = {
            "examples": len(labeled),
            "sentences": len({examples[row].sentence for row in labeled}),
            "accuracy": right / len(labeled) if labeled else None,
        }
    return scores


def _subset(path: epath.Path, examples: Sequence[Example]) -> list[int]:
    wanted = {str(row.get("identifier")).strip() for _, row in json_rows(path)}
    rows = [index for index, example in enumerate(examples) if example.id in wanted]
    require(rows, f"No identifier of {path} is in this split, such as {some_of(wanted, 1)}.")
    return rows


def _phenomena(path: epath.Path, examples: Sequence[Example]) -> Parts:
    """Each sentence in the file is followed by lines such as "* negation"."""
    tags: dict[str, set[str]] = {}
    current: set[str] = set()
    for line in filter(None, map(str.strip, read_text(path).split("\n"))):
        if line.startswith("*"):
            current.add(line.removeprefix("*").strip())
        else:
            current = tags.setdefault(line, set())
    parts: Parts = {}
    for row, example in enumerate(examples):
        for tag in tags.get(example.sentence, ()):
            parts.setdefault(tag, []).append(row)
    require(parts, f"{path} tags no sentence of this split; check --phenomena and --split.")
    return dict(sorted(parts.items()))
