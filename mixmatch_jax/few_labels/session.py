"""`Session`, a table that is being labelled, and the commands `fit` and `suggest` over it."""

import dataclasses
import functools
import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from etils import epath

from mixmatch_jax.config import small_architecture
from mixmatch_jax.data.readers.corpus import table_options
from mixmatch_jax.data.readers.labels import quoted
from mixmatch_jax.data.readers.spreadsheet import path_of
from mixmatch_jax.data.row_encoder import RowEncoder
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.data.tables.opening import Tables, as_sources, listed_classes, open_table
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require
from mixmatch_jax.few_labels.blocks import Block
from mixmatch_jax.few_labels.choosing import choose_rows, uncertainty_of
from mixmatch_jax.few_labels.class_vectors import named_blocks, paired_tower
from mixmatch_jax.few_labels.learned import Learned
from mixmatch_jax.few_labels.learning import learn
from mixmatch_jax.few_labels.page import Counts, fit_page, in_words
from mixmatch_jax.few_labels.suggestions import SUGGESTIONS, write_suggestions
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.inference.loading import FIT_RECORD, LABELED_ROWS, load
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.two_towers import TWO_TOWERS, block_widths
from mixmatch_jax.runtime import folders, outputs, staging
from mixmatch_jax.tasks.task import SOFT
from mixmatch_jax.weights.saved_model import SavedModel, write_model

FORMAT_VERSION = 1
PAGE = "report.html"
_FILES = ("model.json", "weights", FIT_RECORD, LABELED_ROWS, PAGE)

logger = logging.getLogger(__name__)


class Session:
    """A table with its towers and their vectors, which stay in memory from one fit to the next.

    It takes the arguments of `fit` and `suggest`. The table's test rows are never read.

    Attributes:
        model: the classifier that was fitted last, or that was given.
    """

    def __init__(
        self,
        table: Tables,
        *,
        classes: epath.PathLike | Sequence[Any] | None = None,
        model: epath.PathLike | Classifier | None = None,
        extractor: epath.PathLike | None = None,
        text_towers: Sequence[epath.PathLike] | None = None,
        precision: str = "auto",
        **table_settings: Any,
    ) -> None:
        self._options, self._listed = table_options(**table_settings), listed_classes(classes)
        self._choice, self._precision = (extractor, text_towers), precision
        self._cache = VectorCache(self._options.cache)
        if model and not isinstance(model, Classifier):
            model = load(model, extractor=extractor, text_towers=text_towers, precision=precision)
        self.model = model if isinstance(model, Classifier) else None
        reader = self.model.inputs if self.model else None
        self.table = open_table(
            table, self._options, reader, classes=self._listed, splits=_all_but_test
        )
        self._rows = Rows.of_table(self.table)
        self._dev = np.array([entry.split == "dev" for entry in self.table.usable])

    def fit(self, *, use_unlabeled: bool = True, seed: int = 0) -> Classifier:
        """Learns a classifier from the labels so far."""
        table, task, dev = self.table, self.table.task, self._dev
        few = f"only the class {task.classes[0]!r}" if task.classes else "no labels"
        require(
            len(task.classes) > 1,
            f"{table.name} has {few}; label rows of two classes or more, list the classes with "
            "--classes, or check --label_column.",
        )
        require(
            not dev.all(), f"{table.name} has only dev rows; add train rows, or check the split."
        )
        table.log_summary()
        if self._listed and (unlisted := sorted(set(task.classes) - set(self._listed))):
            logger.warning(
                f"These labels are not in --classes, and are added: {quoted(unlisted, 20)}."
            )
        labels, known = [each.label for each in table.examples], self._labeled()
        taught = task.counts([labels[row] for row in np.flatnonzero(known & ~dev)])
        if untaught := [task.classes[index] for index in np.flatnonzero(taught == 0)]:
            logger.warning(f"Only their names can teach these classes: {quoted(untaught, 20)}.")

        towers, groups = self._towers, [each.group for each in table.examples]
        paired = paired_tower(towers)
        blocks = named_blocks(self._vectors, towers.texts, paired, task.classes, self._cache)
        learned = learn(
            blocks, labels, groups, task, dev=dev, use_unlabeled=use_unlabeled, seed=seed
        )
        singles = int(sum(task.counts(labels) == 1))
        counts = Counts(
            labeled=int((known & ~dev).sum()),
            unlabeled=int((~known & ~dev).sum()) if use_unlabeled and known.any() else 0,
            dev=int((known & dev).sum()),
            classes=len(task.classes),
            named=any(block.names is not None for block in blocks),
            unlisted_singles=0 if self._listed or task.kind == SOFT else singles,
        )
        summary = in_words(learned, counts, task)
        saved = _saved_model(learned, towers, table)
        self.model = Classifier(saved, towers.pictures, towers.texts, self._precision, summary)
        self._fitted = learned, counts
        return self.model

    def save(self, output: epath.PathLike) -> None:
        """Saves the last fit with its report, in place of any earlier fit in that folder."""
        assert self.model and self.model.summary
        (learned, counts), table, summary = self._fitted, self.table, self.model.summary
        seen = SeenLabels.of_table(table, (self._labeled() & ~self._dev).tolist())
        texts = [encoder.extractor.name for encoder in self._towers.texts]
        with staging.new_folder(output, _earlier_fit(output)) as draft:
            write_model(self.model.saved, draft)
            folders.write_json(draft / FIT_RECORD, _record(learned, counts, summary))
            folders.write_json(draft / LABELED_ROWS, seen.to_json(), indent=None)
            page = fit_page(learned, summary, table.examples, table.task, table.pictures, texts)
            folders.write_text(draft / PAGE, page)

    def suggest(
        self, count: int, output: epath.PathLike | None = None, *, seed: int = 0
    ) -> list[str]:
        """The ids of the rows to label next, which are also written to `output` if it is given."""
        require(count >= 1, f"count is {count}; use 1 or more.")
        train = np.flatnonzero(~self._dev)
        labeled = self._labeled()[train]
        require(
            not labeled.all(),
            f"Every train row of {self.table.name} has a label, so there is none to suggest.",
        )
        if self.model:
            blocks, uncertainties = self._as_the_model_sees(self.model, train)
        else:
            vectors = [each[train] for each in self._vectors]
            blocks, uncertainties = named_blocks(vectors, self._towers.texts, None, ()), None
        rows = choose_rows(blocks, count, labeled=labeled, uncertainties=uncertainties, seed=seed)
        if len(rows) < count:
            logger.warning(f"Only {len(rows):,} rows are left to label.")
        chosen = [self.table.usable[row] for row in train[rows]]
        if output:
            write_suggestions(folders.as_path(output), chosen, self.table)
        return [entry.id for entry in chosen]

    def _labeled(self) -> np.ndarray:
        return np.array([entry.label is not None for entry in self.table.usable])

    @functools.cached_property
    def _towers(self) -> RowEncoder:
        return RowEncoder.for_rows(self._rows, *self._choice, self._precision)

    @functools.cached_property
    def _vectors(self) -> list[np.ndarray]:
        return self._towers.blocks(self._rows, self._cache)

    def _as_the_model_sees(
        self, model: Classifier, rows: np.ndarray
    ) -> tuple[list[Block], np.ndarray]:
        """The features that the model's head reads, as blocks, and each row's uncertainty."""
        chunks = [
            (uncertainty_of(model.task, each.probabilities), each.features)
            for each in model.outputs(self._rows.subset(rows.tolist()), self._cache, progress=True)
        ]
        uncertainties, features = map(np.concatenate, zip(*chunks, strict=True))
        widths = block_widths(model.config) if model.inputs.has_two_towers else (features.shape[1],)
        parts = np.split(features, np.cumsum(widths)[:-1], axis=1)
        pictures = len(parts) - len(model.config.text_widths)
        blocks = [
            Block("picture" if i < pictures else "text", part) for i, part in enumerate(parts)
        ]
        return blocks, uncertainties


def fit(
    table: Tables,
    output: epath.PathLike | None = None,
    *,
    classes: epath.PathLike | Sequence[Any] | None = None,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    use_unlabeled: bool = True,
    precision: str = "auto",
    seed: int = 0,
    **table_settings: Any,
) -> Classifier:
    """Learns a classifier from a table's labels, its class names and its unlabelled rows.

    The classifier's `summary` says what accuracy to expect.

    Args:
        table: a file or a DataFrame. In a list, those after the first add labels to it, by id.
        output: the folder to save the model in, replacing an earlier fit. Unset, nothing is saved.
        classes: a list of class names, or a file with one per line. They need not have labels.
        extractor: the picture tower's Hub id or folder. Unset, SigLIP.
        text_towers: the text towers' Hub ids or folders. Unset, SigLIP and MiniLM.
        use_unlabeled: whether to learn from the rows without a label.
        precision: the number type that the towers compute in: float32, bfloat16 or auto.
        seed: the random seed of the cross-validation.
        **table_settings: the command's other flags, such as `label_column` or `cache`.
    """
    if output:
        outputs.output_folder(output, _earlier_fit(output))
        cache = VectorCache(table_settings.get("cache")).folder
        require(
            not folders.is_inside(cache, output),
            f"The cache {cache} lies inside --output; keep the two apart.",
        )
    towers: dict[str, Any] = {
        "extractor": extractor,
        "text_towers": text_towers,
        "precision": precision,
    }
    session = Session(table, classes=classes, **towers, **table_settings)
    model = session.fit(use_unlabeled=use_unlabeled, seed=seed)
    if output:
        session.save(output)
    return model


def suggest(
    table: Tables,
    count: int,
    output: epath.PathLike | None = None,
    *,
    seed: int = 0,
    **settings: Any,
) -> list[str]:
    """Returns the ids of the `count` unlabelled train rows to label next, the most useful first.

    Args:
        output: a table to write the rows to. Fill in its labels, and give it to `fit`.
        **settings: those of `fit`, and `model`, a classifier or its folder. Rows that it is
            uncertain about are preferred. Without one, the rows are spread over the data.
    """
    if output:
        output_table(output, SUGGESTIONS, map(path_of, as_sources(table)))
    return Session(table, **settings).suggest(count, output, seed=seed)


def _all_but_test(table: Table) -> Collection[str]:
    tests = sum(entry.is_test for entry in table.entries)
    require(
        tests < len(table.entries),
        f"Every row of {table.name} is a test row; add others, or check --split_column.",
    )
    if tests:
        logger.info(f"Test rows are left out ({tests:,}), for `evaluate --table` to score.")
    return "train", "dev"


def _saved_model(learned: Learned, towers: RowEncoder, table: Table) -> SavedModel[ModelConfig]:
    pictures = towers.pictures
    config = ModelConfig(
        dataclasses.replace(small_architecture(), backbone=TWO_TOWERS, cross_layers=0),
        vocab_size=0,
        feature_size=pictures.width if pictures else 0,
        task=table.task,
        extractor=pictures.extractor if pictures else None,
        text_towers=tuple(encoder.extractor for encoder in towers.texts),
        text_widths=tuple(encoder.width for encoder in towers.texts),
        columns=dataclasses.asdict(table.columns),
    )
    return SavedModel(config, dict(learned.weights), tokenizer=None)


def _record(learned: Learned, counts: Counts, summary: str) -> dict[str, Any]:
    figures = ("accuracy", "interval", "gain", "gain_interval", "verdict")
    return {
        "format_version": FORMAT_VERSION,
        "summary": summary,
        **counts._asdict(),
        **{name: getattr(learned, name) for name in figures},
        "candidates": [candidate._asdict() for candidate in learned.candidates],
    }


def is_fitted(folder: epath.PathLike) -> bool:
    """Whether `fit` wrote the model in this folder."""
    record = folders.as_path(folder) / FIT_RECORD
    return record.exists() and bool(folders.read_manifest(record, FORMAT_VERSION))


def _earlier_fit(output: epath.PathLike) -> Sequence[str]:
    """The files in `output` that an earlier `fit` wrote, and that may therefore be replaced."""
    return _FILES if is_fitted(output) else ()
