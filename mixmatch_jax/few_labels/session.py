"""`Session`, a table that is being labelled."""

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
from mixmatch_jax.data.batching.loaders import VectorLoader
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.cross_modal import DEFAULT_CROSS_MODAL
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.readers.corpus import table_options
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.data.tables.opening import (
    Classes,
    Tables,
    listed_classes,
    open_table,
    relabeled,
)
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.few_labels.encoding import Encoding
from mixmatch_jax.few_labels.label_tables import SUGGESTIONS, write_suggestions
from mixmatch_jax.few_labels.report import Counts, fit_page, in_words, of_a_teacher, of_columns
from mixmatch_jax.few_labels.trial import AUTO, NONE, Models, Trial, model_names, names_of
from mixmatch_jax.heads.assessment import Learned
from mixmatch_jax.heads.blocks import Block, Indices, Pools
from mixmatch_jax.heads.choosing import choose_rows, uncertainty_of
from mixmatch_jax.heads.learning import MAX_POOL_ROWS, learn, pool_size
from mixmatch_jax.inference.classifier import Classifier, load
from mixmatch_jax.models.config import PAIR, BlockSpec, ModelConfig
from mixmatch_jax.models.two_towers import block_specs, linear_architecture
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import SOFT, Task
from mixmatch_jax.weights.saved_model import (
    FIT_RECORD,
    LABELED_ROWS,
    REPORT,
    REVIEW,
    SavedModel,
    load_config,
)
from mixmatch_jax.weights.standalone import save_classifier

_ROWS_AT_ONCE = 4096
# Cross-modal models are slow, and unlabelled rows add little to them. So beside the labelled rows
# they read only the rows of this many pictures, unless they are to teach another model.
_PICTURES, _ROWS, _PICTURES_TO_TEACH = 256, 2048, 8192

logger = logging.getLogger(__name__)


class Session:
    """A table with its towers and their vectors, which stay in memory from one fit to the next.

    It takes the arguments of `fit` and `suggest`. The table's test rows are never read.

    Attributes:
        model: the classifier that was fitted last, or that was given.
        fitted: what the last fit learned, and the table as it was then.
        reach: the most pictures whose unlabelled rows are encoded and learned from. They are drawn
            at random, and a row without a picture counts as one.
    """

    def __init__(
        self,
        table: Tables,
        *,
        classes: Classes = None,
        model: epath.PathLike | Classifier | None = None,
        extractor: epath.PathLike | None = None,
        text_towers: Sequence[epath.PathLike] | None = None,
        cross_modal: Models = None,
        prompt: str | None = None,
        precision: str = "auto",
        **table_settings: Any,
    ) -> None:
        self.options, self._listed = table_options(**table_settings), listed_classes(classes)
        self._choice = extractor, text_towers
        if model and not isinstance(model, Classifier):
            moved = model_names(cross_modal, "cross_modal")
            sources = load_config(folders.as_path(model), ModelConfig)[0].sources if moved else ()
            asks = any(each.question for each in sources)
            model = load(
                model,
                extractor=extractor,
                text_towers=text_towers,
                cross_modal=moved if asks else None,
                precision=precision,
            )
        self.model = model if isinstance(model, Classifier) else None
        earlier = (
            self.model.saved.records.get(FIT_RECORD, {}).get("flags", {}) if self.model else {}
        )
        if cross_modal is None:
            cross_modal = earlier.get("cross_modal", AUTO)
        self._cross_modal = model_names(cross_modal, "cross_modal")
        self._prompt = prompt or earlier.get("prompt")
        self._classes_file = classes if isinstance(classes, str | os.PathLike) else None
        towers = self.model.towers if self.model else Towers(precision)
        self._towers = dataclasses.replace(towers, cache=VectorCache(self.options.cache))
        self.table = open_table(
            table, self.options, self.model, classes=list(self._listed), splits=_all_but_test
        )
        self._rows = Rows.of_table(self.table)
        self._dev = np.array([entry.split == "dev" for entry in self.table.usable])
        self.reach, self._pools = MAX_POOL_ROWS, Pools()
        self.fitted: tuple[Learned, Table] | None = None

    def label(self, labels: Mapping[Any, Any]) -> None:
        """Gives rows labels, by id and written as in the table's cells. None takes a label away."""
        self.table = relabeled(self.table, labels, self.options, list(self._listed))

    def fit(
        self, *, teacher: Models = None, use_unlabeled: bool = True, seed: int = 0
    ) -> Classifier:
        """Learns a classifier from the labels so far."""
        table, task, dev, known = self.table, self.table.task, self._dev, self._labeled()
        teachers = self._checked_teachers(teacher, use_unlabeled)
        self._require_classes()
        trial, encoded = self._trial(), self.rows_for(())
        self.encoding.blocks(rows=encoded)
        # Beside a teacher, "auto" would keep the very models that the student is to do without.
        own = [] if teachers and self._cross_modal is None else self._cross_modal
        specs, notes = trial.choice(own, seed)
        if teachers and (known | dev).all():
            teachers, notes = [], [*notes, "Every train row has a label, so no teacher was needed."]
        guessing = trial.blocks_of(teachers)
        of_teacher = list(dict.fromkeys([*specs, *guessing])) if teachers else []
        rows = self.rows_for(of_teacher or specs, to_teach=bool(teachers))
        if specs and not use_unlabeled and known.any():
            rows = np.flatnonzero(known)
        encoded = np.union1d(encoded, rows)
        teaching = self.encoding.blocks(trial.classes, of_teacher, rows) if teachers else ()
        blocks = self.encoding.blocks(trial.classes, specs, rows)
        labels = [each.label for each in table.examples]
        learned = learn(
            blocks,
            labels,
            [each.group for each in table.examples],
            task,
            dev=dev,
            encoded=encoded,
            read=rows if specs or teachers else None,
            listed=bool(self._listed),
            teacher=teaching,
            use_unlabeled=use_unlabeled,
            seed=seed,
            pools=self._pools,
        )
        if teachers:
            costs = map(self.encoding.seconds_per_row, (of_teacher, specs))
            notes.append(of_a_teacher(learned, names_of(guessing), *costs))
        notes += of_columns(learned, table)
        singles = int(sum(task.counts(labels) == 1))
        learns_unlabeled = use_unlabeled and (known.any() or teachers)
        counts = Counts(
            labeled=int((known & ~dev).sum()),
            unlabeled=int((~known & ~dev)[rows].sum()) if learns_unlabeled else 0,
            dev=int((known & dev).sum()),
            classes=len(task.classes),
            named=any(block.names is not None for block in blocks),
            unlisted_singles=0 if self._listed or task.kind == SOFT else singles,
        )
        records = {
            FIT_RECORD: _record(learned, counts, task, notes)
            | {"flags": self._flags(specs, guessing)},
            LABELED_ROWS: SeenLabels.of_table(table, (known & ~dev).tolist()).to_json(),
            REVIEW: learned.review.arrays(),
        }
        config = dataclasses.replace(
            self.encoding.model(specs), task=task, columns=dataclasses.asdict(table.columns)
        )
        compiled = self.model.predictor if self.model and self.model.config == config else None
        saved = SavedModel(config, dict(learned.weights), tokenizer=None, records=records)
        self.model = Classifier(saved, self._towers, compiled)
        self.fitted = learned, table
        return self.model

    def save(self, output: epath.PathLike, standalone: bool = False) -> None:
        """Saves the last fit with its report, in place of any earlier fit in that folder."""
        if not (self.model and self.fitted):
            raise UserError("There is no fit to save; call `fit` first.")
        require_apart(VectorCache(self.options.cache), output)
        page = fit_page(*self.fitted, str(self.model.summary))
        save_classifier(self.model.saved, output, standalone, {REPORT: page})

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
        specs = self.asked_blocks()
        more = count + int(labeled.sum())
        rows = self.rows_for(specs, more if specs else max(0, more - self.reach))
        rows = rows[~self._dev[rows]]
        blocks, uncertainties = self._as_the_model_sees(specs, rows)
        rows = choose_rows(
            blocks,
            count,
            labeled=labeled,
            uncertainties=uncertainties,
            among=rows,
            seed=seed,
            pools=self._pools,
        )
        if len(rows) < count:
            logger.warning(f"Only {len(rows):,} rows are left to label.")
        chosen = [self.table.usable[row] for row in rows]
        if output:
            write_suggestions(output_table(output, SUGGESTIONS, ()), chosen, self.table)
        return [entry.id for entry in chosen]

    def candidates(self) -> list[BlockSpec]:
        """The blocks of every cross-modal model that `fit` would consider."""
        return self._trial().candidates(self._cross_modal)

    def asked_blocks(self) -> list[BlockSpec]:
        """The model's cross-modal blocks. Before there is one, those of the cheapest candidate."""
        if not self.model:
            return self._trial().candidates(self._cross_modal, most=1)
        reads_vectors = self.model.config.architecture.reads_only_vectors
        return [each for each in self.model.config.sources if each.question and reads_vectors]

    def rows_for(
        self, cross_modal: Sequence[BlockSpec], more: int = 0, to_teach: bool = False
    ) -> Indices:
        """The rows that are encoded for these blocks: the labelled ones, and a random sample."""
        if not cross_modal:
            sample = self.encoding.sample(~self._dev, self.reach + more, MAX_POOL_ROWS + more)
        else:
            pictures, rows = _PICTURES + more, _ROWS + more
            if to_teach:
                pictures, rows = _PICTURES_TO_TEACH, pool_size(len(self.table.task.classes))
            sample = self.encoding.sample(~self._dev, min(self.reach + more, pictures), rows)
        return np.union1d(np.flatnonzero(self._labeled()), sample)

    def probabilities(self, rows: Indices) -> Float[np.ndarray, "rows classes"]:
        """What the model, which must read only vectors, says of these usable rows."""
        assert self.model
        specs = self.asked_blocks()
        blocks = self.encoding.blocks((), specs, rows)
        of_spec = dict(zip(block_specs(self.encoding.model(specs)), blocks, strict=True))
        vectors = [of_spec[spec].vectors for spec in block_specs(self.model.config)]
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        loaders = (VectorLoader([each[part] for each in vectors]) for part in parts)
        return np.concatenate([self.model.outputs_of(each).probabilities for each in loaders])

    @functools.cached_property
    def encoding(self) -> Encoding:
        """The table's vectors, from the session's towers, which may be those of the given model."""
        if self.model and self.model.config.architecture.reads_only_vectors:
            towers = tuple(each for each in self.model.config.sources if not each.question)
            config = dataclasses.replace(
                self.model.config, architecture=linear_architecture(), sources=towers
            )
        else:
            config = self._towers.linear_model(self.table, *self._choice)
        return Encoding(self._rows, self._towers, config)

    def _labeled(self) -> np.ndarray:
        return np.array([entry.label is not None for entry in self.table.usable])

    def _trial(self) -> Trial:
        return Trial(self.table, self._dev, self.encoding, self._listed, self._prompt)

    def _flags(self, own: Sequence[BlockSpec], teacher: Sequence[BlockSpec]) -> dict[str, Any]:
        """What `suggest` repeats in the command that it prints for the next fit."""

        def places(specs: Sequence[BlockSpec]) -> list[str]:
            return list(dict.fromkeys(spec.record.name for spec in specs))

        flags = {
            "literal_labels": self.options.literal_labels,
            "classes": self._classes_file and str(folders.resolved(self._classes_file)),
            "cross_modal": self._cross_modal is not None and (places(own) or [NONE]),
            "prompt": self._prompt,
            "teacher": places(teacher),
        }
        return {name: value for name, value in flags.items() if value}

    def _checked_teachers(self, teacher: Models, use_unlabeled: bool) -> list[str]:
        names = model_names(teacher, "teacher")
        if names is None:
            raise UserError(f"--teacher has no auto; name models, as in {DEFAULT_CROSS_MODAL[0]}.")
        require(
            not names or use_unlabeled,
            "--teacher guesses the labels of the unlabelled rows, which --nouse_unlabeled forbids; "
            "give only one of the two.",
        )
        require(
            not self._prompt or names or (self._cross_modal != [] and self.table.task.num_images),
            "--prompt is for a cross-modal model, and none is used; leave it out.",
        )
        return names

    def _require_classes(self) -> None:
        """Refuses a table that cannot be learned, and warns of classes that may be mistakes."""
        table, task, dev = self.table, self.table.task, self._dev
        few = f"only one class, {task.classes[0]!r}" if task.classes else "no labels"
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
        taught = task.counts([table.examples[row].label for row in np.flatnonzero(~dev)])
        if untaught := [task.classes[index] for index in np.flatnonzero(taught == 0)]:
            logger.warning(f"Only their names can teach these classes: {quoted(untaught, 20)}.")

    def _as_the_model_sees(
        self, specs: Sequence[BlockSpec], rows: Indices
    ) -> tuple[list[Block], np.ndarray]:
        """The vectors by which these rows are alike, and the model's uncertainty."""
        model, uncertainties = self.model, np.ones(len(self._rows))
        if model and not model.config.architecture.reads_only_vectors:
            chunks = [
                (uncertainty_of(model.task, each.probabilities), each.features)
                for each in model.outputs(self._rows[rows], self._towers.cache, progress=True)
            ]
            uncertainties[rows], found = map(np.concatenate, zip(*chunks, strict=True))
            features = np.zeros((len(self._rows), found.shape[1]), np.float32)
            features[rows] = found
            return [Block(PAIR, features)], uncertainties
        if model:
            uncertainties[rows] = uncertainty_of(model.task, self.probabilities(rows))
        return self.encoding.blocks((), specs, rows), uncertainties


def _all_but_test(table: Table) -> Collection[str]:
    tests = sum(entry.is_test for entry in table.entries)
    require(
        tests < len(table.entries),
        f"Every row of {table.name} is a test row; add others, or check --split_column.",
    )
    if tests:
        logger.info(f"Test rows are left out ({tests:,}), for `evaluate --table` to score.")
    return "train", "dev"


def _record(learned: Learned, counts: Counts, task: Task, notes: Sequence[str]) -> dict[str, Any]:
    figures = ("accuracy", "interval", "gain", "gain_interval", "verdict", "teacher_accuracy")
    return {
        **migrations.header("fit"),
        "summary": in_words(learned, counts, task, notes),
        **counts._asdict(),
        **{name: getattr(learned, name) for name in figures},
        "candidates": [candidate._asdict() for candidate in learned.candidates],
    }


def require_apart(cache: VectorCache, output: epath.PathLike) -> None:
    require(
        not folders.is_inside(cache.folder, output),
        f"The cache {cache.folder} lies inside --output; keep the two apart.",
    )
