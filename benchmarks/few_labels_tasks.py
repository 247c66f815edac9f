"""The seven real tasks, as the vectors that `fit` would make of them."""

import csv
import dataclasses
import hashlib
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from mixmatch_jax.data.row_encoder import RowEncoder
from mixmatch_jax.few_labels.class_vectors import named_blocks, paired_tower

from mixmatch_jax import task as tasks
from mixmatch_jax.data.encoders import (
    DEFAULT_PICTURE_TOWER,
    DEFAULT_TEXT_TOWERS,
    PictureEncoder,
    TextEncoder,
)
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.few_labels.blocks import Block
from mixmatch_jax.models.extractor import POOLED

# Each task's file, and the column that holds its labels.
TASKS = {
    "product type": ("products.zip", "label"),
    "usage": ("products.zip", "usage"),
    "season": ("products.zip", "season"),
    "colour": ("products.zip", "colour"),
    "books": ("books.npz", "label"),
    "rooms": ("rooms.zip", "label"),
    "radiology": ("radiology.zip", "label"),
}


@dataclasses.dataclass(frozen=True)
class Split:
    blocks: list[Block]
    labels: np.ndarray
    groups: np.ndarray
    ids: np.ndarray

    def rows(self, rows: np.ndarray) -> Self:
        blocks = [dataclasses.replace(each, vectors=each.vectors[rows]) for each in self.blocks]
        return type(self)(blocks, self.labels[rows], self.groups[rows], self.ids[rows])

    def drawn(self, draw: int, count: int) -> np.ndarray:
        """Whether each row is among the `count` with the smallest hash of the draw and its id."""
        hashes = [hashlib.sha256(f"{draw}:{name}".encode()).hexdigest() for name in self.ids]
        return np.argsort(np.argsort(hashes)) < count


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    asked: tasks.Task
    train: Split
    test: Split


def load_tasks(
    data: Path, names: Sequence[str], cache: VectorCache, precision: str
) -> Iterator[Task]:
    towers = RowEncoder(
        PictureEncoder(DEFAULT_PICTURE_TOWER, POOLED, precision),
        [TextEncoder(source, precision) for source in DEFAULT_TEXT_TOWERS],
    )
    for file in dict.fromkeys(TASKS[name][0] for name in names):
        columns, vectors = _encoded(data / file, towers, cache)
        for name in (name for name in names if TASKS[name][0] == file):
            labels = columns[TASKS[name][1]]
            classes = sorted(set(labels.tolist()) - {""})
            table = Split(
                named_blocks(vectors, towers.texts, paired_tower(towers), classes, cache),
                np.searchsorted(classes, labels),
                np.unique(columns["group"], return_inverse=True)[1],
                columns["id"],
            )
            splits = [(columns["split"] == split) & (labels != "") for split in ("train", "test")]
            yield Task(name, tasks.Task(tuple(classes), 1, True), *map(table.rows, splits))


def _encoded(
    file: Path, towers: RowEncoder, cache: VectorCache
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    if file.suffix == ".npz":  # It holds the picture tower's vectors in place of the pictures.
        columns = dict(np.load(file))
        sentences = np.char.strip(columns["sentence"]).tolist()
        texts = [each.vectors(sentences, cache) for each in towers.texts]
        return columns, [columns["picture"].astype(np.float32), *texts]
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
        table = next(Path(folder).rglob("table.csv"))
        with table.open(encoding="utf-8-sig", newline="") as text:
            entries = list(csv.DictReader(text))
        rows = Rows.of_table(open_table(table, Options(cache=cache.folder), labels=False))
        columns = {name: np.array([entry[name] for entry in entries]) for name in entries[0]}
        return columns, towers.blocks(rows, cache)
