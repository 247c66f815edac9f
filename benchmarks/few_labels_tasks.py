"""The nine real tasks, each with a `Session` of its train rows."""

import dataclasses
import functools
import hashlib
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixmatch_jax import Classifier, Session
from mixmatch_jax.data.batching.loaders import VectorLoader
from mixmatch_jax.data.encoders import DEFAULT_PICTURE_TOWER, DEFAULT_TEXT_TOWERS
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.cross_modal import DEFAULT_CROSS_MODAL
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import TextSource, register_source
from mixmatch_jax.data.tables.labels import class_name
from mixmatch_jax.heads.blocks import Block
from mixmatch_jax.models.config import BlockSpec
from mixmatch_jax.models.extractor import Extractor

# Each task's file, and the column that holds its labels.
TASKS = {
    "product type": ("products.zip", "label"),
    "usage": ("products.zip", "usage"),
    "season": ("products.zip", "season"),
    "colour": ("products.zip", "colour"),
    "books": ("books.npz", "label"),
    "rooms": ("rooms.zip", "label"),
    "radiology": ("radiology.zip", "label"),
    "entailment": ("entailment.zip", "label"),
    "spatial": ("spatial.zip", "label"),
}
# SmolVLM's training data is reported to include radiology's.
_OWN_SETTINGS = {"radiology": {"cross_modal": DEFAULT_CROSS_MODAL[0]}}
FIRST_DEVELOPMENT_DRAW = 100
ROUNDS = 3


class Scored(NamedTuple):
    """Rows with their labels, and the blocks that some model reads of them."""

    rows: pd.DataFrame
    blocks: Sequence[Block]


@dataclasses.dataclass
class Task:
    """Fully labelled rows. A session gets only the labels that `fit` is told to keep.

    Attributes:
        train: besides `label`, it has the labels of each task of its file, under that task's name.
        settings: those of `fit`, such as the cache.
    """

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    classes: Sequence[str]
    settings: dict[str, Any]

    @functools.cached_property
    def session(self) -> Session:
        return self._session_of(self.train)

    @functools.cached_property
    def test_session(self) -> Session:
        """It only holds the test rows' vectors."""
        return self._session_of(self.test)

    @functools.cached_property
    def _session_of_towers(self) -> Session:
        return self._session_of(self.train, cross_modal="none")

    def drawn(self, draw: int, count: int) -> np.ndarray:
        """Whether each row is among the `count` with the smallest hash of the draw and its id."""
        hashes = [hashlib.sha256(f"{draw}:{name}".encode()).hexdigest() for name in self.train.id]
        return np.argsort(np.argsort(hashes)) < count

    def suggested(self, draw: int, count: int) -> np.ndarray:
        """The first round has no model. Each later one has the model fitted on the rows so far."""
        labeled = np.zeros(len(self.train), bool)
        self._keep_labels(labeled)
        self.session.model = None
        for size in map(len, np.array_split(range(count), ROUNDS)):
            if labeled.any():
                self.fit(labeled, seed=draw)
            labeled |= self.train.id.isin(self.session.suggest(size, seed=draw)).to_numpy()
        return labeled

    def fit_towers(self, labeled: np.ndarray, taught: bool, seed: int) -> Classifier:
        """A model on the towers alone, which the task's cross-modal models may have taught."""
        teacher = [spec.record.name for spec in self.cross_modal] if taught else None
        self._keep_labels(labeled, self._session_of_towers)
        return self._session_of_towers.fit(teacher=teacher, seed=seed)

    def fit(self, labeled: np.ndarray, **settings: Any) -> Classifier:
        self._keep_labels(labeled)
        return self.session.fit(**settings)

    @functools.cached_property
    def cross_modal(self) -> Sequence[BlockSpec]:
        """The blocks of every cross-modal model that `fit` would consider."""
        return self.session.candidates()

    def as_fit_reads(self, labeled: np.ndarray) -> tuple[np.ndarray, list[Block]]:
        """The train rows that `fit` encodes if it keeps all of those, and their blocks."""
        self._keep_labels(labeled)
        rows = self.session.rows_for(self.cross_modal)
        blocks = self.session.encoding.blocks(self.classes, self.cross_modal, rows)
        return rows, [block[rows] for block in blocks]

    def scored(self, draw: int, labeled: np.ndarray, specs: Sequence[BlockSpec] = ()) -> Scored:
        """The rows that score a draw, which are test's or the withheld ones of train."""
        specs = [spec for spec in specs if spec.question]
        if draw < FIRST_DEVELOPMENT_DRAW:
            return Scored(self.test, self.test_session.encoding.blocks((), specs))
        rows = np.flatnonzero(~labeled)
        blocks = self.session.encoding.blocks((), specs, rows)
        return Scored(self.train[~labeled], [block[rows] for block in blocks])

    def _keep_labels(self, labeled: np.ndarray, session: Session | None = None) -> None:
        labels = dict(zip(self.train.id, self.train.label.where(labeled), strict=True))
        (session or self.session).label(labels)

    def _session_of(self, rows: pd.DataFrame, **settings: Any) -> Session:
        inputs = rows.filter(["id", "sentence", "image", "group"]).assign(label=None)
        return Session(inputs, classes=self.classes, **self.settings | settings)


def probabilities(model: Classifier, blocks: Sequence[Block]) -> pd.DataFrame:
    """The model's probabilities for these rows, with a column for each class."""
    outputs = model.outputs_of(VectorLoader([block.vectors for block in blocks]))
    return pd.DataFrame(outputs.probabilities, columns=model.classes)


def accepted(model: Classifier, blocks: Sequence[Block], target: float) -> np.ndarray:
    """Whether each row goes without the flag for review."""
    outputs = model.outputs_of(VectorLoader([block.vectors for block in blocks]))
    return np.array([not answer.review for answer in model.answers_of(outputs, target)])


@register_source("stored")
class StoredPictures:
    """The picture tower's vectors in an .npz table, which holds those in place of its pictures."""

    def __init__(self, source: str | Extractor, precision: str) -> None:
        name, self._precision = getattr(source, "name", str(source)), precision
        with np.load(name.removeprefix("stored:")) as table:
            self._vectors = dict(zip(map(str, table["id"]), table["picture"], strict=True))
            self.spec = BlockSpec("picture", "picture", table["picture"].shape[1], Extractor(name))

    def vectors(self, rows: Rows, cache: VectorCache | None) -> np.ndarray:
        return np.array([self._vectors[id] for id in rows.ids], np.float32)

    def class_vectors(self, classes: Sequence[str], cache: VectorCache | None) -> np.ndarray | None:
        return TextSource(DEFAULT_PICTURE_TOWER, self._precision).class_vectors(classes, cache)


def load_tasks(data: Path, names: Sequence[str], **settings: Any) -> Iterator[Task]:
    """`settings` are those of `fit`. A task's pictures are there until the next task is taken."""
    for name in names:
        file, column = TASKS[name]
        with tempfile.TemporaryDirectory() as folder:
            table, towers = _table(data / file, Path(folder))
            table = table.assign(
                **{each: table[TASKS[each][1]] for each in TASKS if TASKS[each][0] == file}
            )
            table = table.assign(label=table[column].map(class_name)).query("label != ''")
            train, test = (table[table.split == each] for each in ("train", "test"))
            own = settings | towers | _OWN_SETTINGS.get(name, {})
            yield Task(name, train, test, sorted(set(table.label)), own)


def _table(file: Path, folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            table = pd.DataFrame({name: arrays[name] for name in arrays if name != "picture"})
        return table.astype(str), {"text_towers": [f"stored:{file}", *DEFAULT_TEXT_TOWERS]}
    with zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
    path = next(folder.rglob("table.csv"))
    return pd.read_csv(path, dtype=str, keep_default_na=False), {"images": path.parent}
