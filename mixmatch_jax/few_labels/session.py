"""`Session`, a table that is being labelled, and the commands `fit` and `suggest` over it."""

import dataclasses
import functools
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.data.batching.loaders import VectorLoader
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.cross_modal import DEFAULT_CROSS_MODAL
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.readers.corpus import table_options
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.data.tables.formats import path_of
from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.data.tables.opening import (
    Classes,
    Tables,
    as_sources,
    listed_classes,
    open_table,
    relabeled,
)
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.few_labels.encoding import Encoding
from mixmatch_jax.few_labels.report import Counts, fit_page, in_words, of_a_teacher
from mixmatch_jax.few_labels.suggestions import SUGGESTIONS, write_suggestions
from mixmatch_jax.few_labels.trial import AUTO, NONE, Models, Trial, model_names, names_of
from mixmatch_jax.heads.assessment import Learned
from mixmatch_jax.heads.blocks import Block, Indices, Pools
from mixmatch_jax.heads.choosing import choose_rows, uncertainty_of
from mixmatch_jax.heads.learning import learn, pool_size
from mixmatch_jax.inference.classifier import Classifier, load
from mixmatch_jax.models.config import PAIR, BlockSpec, ModelConfig
from mixmatch_jax.models.two_towers import block_specs, linear_architecture
from mixmatch_jax.runtime import folders, outputs, staging
from mixmatch_jax.task import SOFT, Task
from mixmatch_jax.weights.saved_model import (
    FIT_RECORD,
    LABELED_ROWS,
    SavedModel,
    load_config,
    write_model,
)

PAGE = "report.html"
_ROWS_AT_ONCE = 4096
# Cross-modal models are slow, and unlabelled rows add little to them. So beside the labelled rows
# they read only the rows of this many pictures, unless they are to teach another model.
_PICTURES, _ROWS, _PICTURES_TO_TEACH = 256, 2048, 8192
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
        classes: Classes = None,
        model: epath.PathLike | Classifier | None = None,
        extractor: epath.PathLike | None = None,
        text_towers: Sequence[epath.PathLike] | None = None,
        cross_modal: Models = None,
        prompt: str | None = None,
        precision: str = "auto",
        **table_settings: Any,
    ) -> None:
        self._options, self._listed = table_options(**table_settings), listed_classes(classes)
        self._choice = extractor, text_towers
        if model and not isinstance(model, Classifier):
            moved = model_names(cross_modal, "cross_modal")
            asks = moved and any(
                each.question for each in load_config(model, ModelConfig)[0].sources
            )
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
        self._towers = dataclasses.replace(towers, cache=VectorCache(self._options.cache))
        self.table = open_table(
            table, self._options, self.model, classes=list(self._listed), splits=_all_but_test
        )
        self._rows = Rows.of_table(self.table)
        self._dev = np.array([entry.split == "dev" for entry in self.table.usable])
        self._pools = Pools()
        self._fitted: tuple[Learned, Table] | None = None

    def label(self, labels: Mapping[Any, Any]) -> None:
        """Gives rows labels, by id and written as in the table's cells. None takes a label away."""
        self.table = relabeled(self.table, labels, self._options, list(self._listed))

    def fit(
        self, *, teacher: Models = None, use_unlabeled: bool = True, seed: int = 0
    ) -> Classifier:
        """Learns a classifier from the labels so far."""
        table, task, dev, known = self.table, self.table.task, self._dev, self._labeled()
        teachers = self._checked_teachers(teacher, use_unlabeled)
        self._require_classes()
        trial = self._trial()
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
        teaching = self.encoding.blocks(trial.classes, of_teacher, rows) if teachers else ()
        blocks = self.encoding.blocks(trial.classes, specs, rows)
        labels = [each.label for each in table.examples]
        learned = learn(
            blocks,
            labels,
            [each.group for each in table.examples],
            task,
            dev=dev,
            read=rows if specs or teachers else None,
            teacher=teaching,
            use_unlabeled=use_unlabeled,
            seed=seed,
            pools=self._pools,
        )
        if teachers:
            costs = map(self.encoding.seconds_per_row, (of_teacher, specs))
            notes.append(of_a_teacher(learned, names_of(guessing), *costs))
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
        }
        config = dataclasses.replace(
            self.encoding.model(specs), task=task, columns=dataclasses.asdict(table.columns)
        )
        compiled = self.model.predictor if self.model and self.model.config == config else None
        saved = SavedModel(config, dict(learned.weights), tokenizer=None, records=records)
        self.model = Classifier(saved, self._towers, compiled)
        self._fitted = learned, table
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
        specs = self._as_suggest_asks()
        rows = self.rows_for(specs, more=count + int(labeled.sum()))
        blocks, uncertainties = self._as_the_model_sees(specs, rows)
        picks = choose_rows(
            blocks,
            count,
            labeled=labeled[rows],
            uncertainties=uncertainties,
            dev=self._dev[rows],
            seed=seed,
            pools=self._pools,
        )
        rows = rows[picks]
        if len(rows) < count:
            logger.warning(f"Only {len(rows):,} rows are left to label.")
        chosen = [self.table.usable[row] for row in rows]
        if output:
            write_suggestions(output_table(output, SUGGESTIONS, ()), chosen, self.table)
        return [entry.id for entry in chosen]

    def candidates(self) -> list[BlockSpec]:
        """The blocks of every cross-modal model that `fit` would consider."""
        return self._trial().candidates(self._cross_modal)

    def rows_for(
        self, cross_modal: Sequence[BlockSpec], more: int = 0, to_teach: bool = False
    ) -> Indices:
        """The rows that are encoded for these blocks: the labelled ones, and a random sample."""
        if not cross_modal:
            return np.arange(len(self._rows))
        size = _PICTURES + more, _ROWS + more
        if to_teach:
            size = _PICTURES_TO_TEACH, pool_size(len(self.table.task.classes))
        return np.union1d(np.flatnonzero(self._labeled()), self.encoding.sample(~self._dev, *size))

    @functools.cached_property
    def encoding(self) -> Encoding:
        """The table's vectors, from the session's towers, which may be those of the given model."""
        if self.model and self.model.config.architecture.reads_only_vectors:
            towers = tuple(each for each in self.model.config.sources if not each.question)
            config = dataclasses.replace(
                self.model.config, architecture=linear_architecture(), sources=towers
            )
        else:
            config = self._towers.linear_model(self._rows, self.table.task, *self._choice)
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
            "literal_labels": self._options.literal_labels,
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
        taught = task.counts([table.examples[row].label for row in np.flatnonzero(~dev)])
        if untaught := [task.classes[index] for index in np.flatnonzero(taught == 0)]:
            logger.warning(f"Only their names can teach these classes: {quoted(untaught, 20)}.")

    def _as_suggest_asks(self) -> list[BlockSpec]:
        """The model's cross-modal blocks. Before there is one, those of the cheapest candidate."""
        if not self.model:
            return self._trial().candidates(self._cross_modal, most=1)
        reads_vectors = self.model.config.architecture.reads_only_vectors
        return [each for each in self.model.config.sources if each.question and reads_vectors]

    def _as_the_model_sees(
        self, specs: Sequence[BlockSpec], rows: Indices
    ) -> tuple[list[Block], np.ndarray | None]:
        """The vectors by which rows are alike, and the model's uncertainty."""
        model = self.model
        if model and not model.config.architecture.reads_only_vectors:
            chunks = [
                (uncertainty_of(model.task, each.probabilities), each.features)
                for each in model.outputs(self._rows, self._towers.cache, progress=True)
            ]
            uncertainties, features = map(np.concatenate, zip(*chunks, strict=True))
            return [Block(PAIR, features)], uncertainties
        blocks = self.encoding.blocks((), specs, rows)
        blocks = [each[rows] for each in blocks] if specs else blocks
        if not model:
            return blocks, None
        of_spec = dict(zip(block_specs(self.encoding.model(specs)), blocks, strict=True))
        vectors = [of_spec[spec].vectors for spec in block_specs(model.config)]
        parts = np.array_split(np.arange(len(rows)), 1 + len(rows) // _ROWS_AT_ONCE)
        loaders = (VectorLoader([each[part] for each in vectors]) for part in parts)
        found = (uncertainty_of(model.task, model.outputs_of(e).probabilities) for e in loaders)
        return blocks, np.concatenate(list(found))


def fit(
    table: Tables,
    output: epath.PathLike | None = None,
    *,
    classes: Classes = None,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    cross_modal: Models = AUTO,
    prompt: str | None = None,
    teacher: Models = None,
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
            A dictionary, or a line such as "A = a cracked tile", describes them in other words.
        extractor: the picture tower's Hub id or folder. Unset, SigLIP.
        text_towers: the text towers' Hub ids or folders. Unset, SigLIP and MiniLM.
        cross_modal: Hub ids or folders of BLIP or SmolVLM, or "none". Where the table holds
            questions or statements, "auto" keeps whichever of the two earns its cost.
        prompt: the question that those are asked, with "{sentence}" for the row's sentence.
        teacher: cross-modal models that guess the unlabelled rows' labels for the saved model.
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
        "cross_modal": cross_modal,
        "prompt": prompt,
        "precision": precision,
    }
    session = Session(table, classes=classes, **towers, **table_settings)
    model = session.fit(teacher=teacher, use_unlabeled=use_unlabeled, seed=seed)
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


def _record(learned: Learned, counts: Counts, task: Task, notes: Sequence[str]) -> dict[str, Any]:
    figures = ("accuracy", "interval", "gain", "gain_interval", "verdict", "teacher_accuracy")
    return {
        **migrations.header("fit"),
        "summary": in_words(learned, counts, task, notes),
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
