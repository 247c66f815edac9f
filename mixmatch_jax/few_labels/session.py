"""`Session`, a table that is being labelled, and the commands `fit` and `suggest` over it."""

import dataclasses
import functools
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax import migrations
from mixmatch_jax.backbones.towers import named_blocks
from mixmatch_jax.data.batching.loaders import VectorLoader
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.readers.corpus import table_options
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.data.tables.formats import path_of
from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.data.tables.opening import (
    Tables,
    as_sources,
    listed_classes,
    open_table,
    relabeled,
)
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.few_labels.report import Counts, fit_page, in_words
from mixmatch_jax.few_labels.suggestions import SUGGESTIONS, write_suggestions
from mixmatch_jax.heads.assessment import Learned
from mixmatch_jax.heads.blocks import Block, Pools
from mixmatch_jax.heads.choosing import choose_rows, uncertainty_of
from mixmatch_jax.heads.learning import learn
from mixmatch_jax.inference.classifier import Classifier, load
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.two_towers import linear_architecture
from mixmatch_jax.runtime import folders, outputs, staging
from mixmatch_jax.task import SOFT, Task
from mixmatch_jax.weights.saved_model import FIT_RECORD, LABELED_ROWS, SavedModel, write_model

PAGE = "report.html"
_ROWS_AT_ONCE = 4096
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
        self._choice = extractor, text_towers
        self._label_flags: dict[str, Any] = {"literal_labels": self._options.literal_labels or None}
        if isinstance(classes, str | os.PathLike):
            self._label_flags["classes"] = str(folders.resolved(classes))
        if model and not isinstance(model, Classifier):
            model = load(model, extractor=extractor, text_towers=text_towers, precision=precision)
        self.model = model if isinstance(model, Classifier) else None
        towers = self.model.towers if self.model else Towers(precision)
        self._towers = dataclasses.replace(towers, cache=VectorCache(self._options.cache))
        self.table = open_table(
            table, self._options, self.model, classes=self._listed, splits=_all_but_test
        )
        self._rows = Rows.of_table(self.table)
        self._dev = np.array([entry.split == "dev" for entry in self.table.usable])
        self._pools = Pools()
        self._named: tuple[Sequence[str], list[Block]] | None = None
        self._fitted: tuple[Learned, Table] | None = None

    def label(self, labels: Mapping[Any, Any]) -> None:
        """Gives rows labels, by id and written as in the table's cells. None takes a label away."""
        self.table = relabeled(self.table, labels, self._options, self._listed)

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

        blocks, groups = self.blocks(task.classes), [each.group for each in table.examples]
        learned = learn(
            blocks,
            labels,
            groups,
            task,
            dev=dev,
            use_unlabeled=use_unlabeled,
            seed=seed,
            pools=self._pools,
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
        seen = SeenLabels.of_table(table, (known & ~dev).tolist())
        record = _record(learned, counts, task) | {"flags": self._label_flags}
        records = {FIT_RECORD: record, LABELED_ROWS: seen.to_json()}
        config = dataclasses.replace(
            self._config, task=task, columns=dataclasses.asdict(table.columns)
        )
        compiled = self.model.predictor if self.model and self.model.config == config else None
        saved = SavedModel(config, dict(learned.weights), tokenizer=None, records=records)
        self.model, self._fitted = Classifier(saved, self._towers, compiled), (learned, table)
        return self.model

    def save(self, output: epath.PathLike) -> None:
        """Saves the last fit with its report, in place of any earlier fit in that folder."""
        if not (self.model and self._fitted):
            raise UserError("There is no fit to save; call `fit` first.")
        learned, table = self._fitted
        with staging.new_folder(
            _output_folder(output, self._options.cache), _earlier_fit(output)
        ) as draft:
            write_model(self.model.saved, draft)
            page = fit_page(
                learned, str(self.model.summary), table.examples, table.task, table.pictures
            )
            folders.write_text(draft / PAGE, page)

    def suggest(
        self, count: int, output: epath.PathLike | None = None, *, seed: int = 0
    ) -> list[str]:
        """The ids of the rows to label next, which are also written to `output` if it is given."""
        require(count >= 1, f"count is {count}; use 1 or more.")
        labeled = self._labeled()
        require(
            not (labeled | self._dev).all(),
            f"Every train row of {self.table.name} has a label, so there is none to suggest.",
        )
        blocks, uncertainties, pools = self._as_the_model_sees()
        rows = choose_rows(
            blocks,
            count,
            labeled=labeled,
            uncertainties=uncertainties,
            dev=self._dev,
            seed=seed,
            pools=pools,
        )
        if len(rows) < count:
            logger.warning(f"Only {len(rows):,} rows are left to label.")
        chosen = [self.table.usable[row] for row in rows]
        if output:
            write_suggestions(output_table(output, SUGGESTIONS, ()), chosen, self.table)
        return [entry.id for entry in chosen]

    def _labeled(self) -> np.ndarray:
        return np.array([entry.label is not None for entry in self.table.usable])

    @functools.cached_property
    def _config(self) -> ModelConfig:
        """A linear head on the session's sources, which may be those of the given model."""
        if self.model and self.model.config.architecture.reads_only_vectors:
            return dataclasses.replace(self.model.config, architecture=linear_architecture())
        return self._towers.linear_model(self._rows, self.table.task, *self._choice)

    @functools.cached_property
    def vectors(self) -> list[Float[np.ndarray, "rows width"]]:
        """Each block's vectors for the table's usable rows."""
        return self._towers.vectors(self._rows, self._config)

    def blocks(self, classes: Sequence[str] = ()) -> list[Block]:
        """Those vectors, with the vectors of these classes' names if any are asked for."""
        if not self._named or (classes and self._named[0] != classes):
            sources = self._towers.sources_of(self._config)
            self._named = classes, named_blocks(sources, self.vectors, classes, self._towers.cache)
        return self._named[1]

    def _as_the_model_sees(self) -> tuple[list[Block], np.ndarray | None, Pools]:
        """The vectors by which rows are alike, the model's uncertainty, and the vectors' pools."""
        model = self.model
        if not model:
            return self.blocks(), None, self._pools
        if model.config.architecture.reads_only_vectors:
            parts = np.array_split(np.arange(len(self._rows)), 1 + len(self._rows) // _ROWS_AT_ONCE)
            loaders = (VectorLoader([each[part] for each in self.vectors]) for part in parts)
            found = (
                uncertainty_of(model.task, model.outputs_of(each).probabilities) for each in loaders
            )
            return self.blocks(), np.concatenate(list(found)), self._pools
        chunks = [
            (uncertainty_of(model.task, each.probabilities), each.features)
            for each in model.outputs(self._rows, self._towers.cache, progress=True)
        ]
        uncertainties, features = map(np.concatenate, zip(*chunks, strict=True))
        return [Block("pair", features)], uncertainties, Pools()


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
        _output_folder(output, table_settings.get("cache"))  # fails before the long work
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


def _record(learned: Learned, counts: Counts, task: Task) -> dict[str, Any]:
    figures = ("accuracy", "interval", "gain", "gain_interval", "verdict")
    return {
        **migrations.header("fit"),
        "summary": in_words(learned, counts, task),
        **counts._asdict(),
        **{name: getattr(learned, name) for name in figures},
        "candidates": [candidate._asdict() for candidate in learned.candidates],
    }


def is_fitted(folder: epath.PathLike) -> bool:
    """Whether `fit` wrote the model in this folder."""
    record = folders.as_path(folder) / FIT_RECORD
    return record.exists() and bool(folders.read_manifest(record, "fit"))


def _earlier_fit(output: epath.PathLike) -> Sequence[str]:
    """The files in `output` that an earlier `fit` wrote, and that may therefore be replaced."""
    return _FILES if is_fitted(output) else ()


def _output_folder(output: epath.PathLike, cache: epath.PathLike | None) -> epath.Path:
    folder = VectorCache(cache).folder
    require(
        not folders.is_inside(folder, output),
        f"The cache {folder} lies inside --output; keep the two apart.",
    )
    return outputs.output_folder(output, _earlier_fit(output))
