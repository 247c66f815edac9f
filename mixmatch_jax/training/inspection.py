"""Checks of the labels and words before a run trains, and the warnings in its result."""

import collections
import logging
from collections.abc import Sequence

from etils import epath

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.backbones.base import Model
from mixmatch_jax.config import DataConfig, PairedConfig
from mixmatch_jax.data.batching.label_split import LabelSplit, wanted_labels
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.languages import MULTILINGUAL, require_known_language
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.media.augmentation import looks_english
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.methods import Method
from mixmatch_jax.task import scores_of
from mixmatch_jax.training.metrics_log import read_rows
from mixmatch_jax.training.records.run_folder import Result

logger = logging.getLogger(__name__)

_CLASSES_NAMED = 50
_MULTILINGUAL_FLAGS = (
    "--config.from_bert=google-bert/bert-base-multilingual-cased or, with two towers, "
    f"--config.text_towers={MULTILINGUAL}"
)


def require_usable_labels(data: DataConfig, dataset: Dataset, split: LabelSplit) -> None:
    """Refuses data with one class, and a draw whose whole groups hold far too many labels."""
    classes = dataset.task.classes
    require(
        len(classes) > 1,
        f"Every label in {dataset.name} is {classes[0]!r}; label another class too.",
    )
    total, drawn = len(dataset.labeled("train")), len(split.labeled)
    wanted = wanted_labels(total, data.kept_fraction(dataset.generated), data.labeled_count)
    group, size = collections.Counter(each.group for each in split.labeled).most_common(1)[0]
    require(
        data.labeled_ids or drawn <= 1.5 * wanted + 4,
        f"{wanted:,} of {total:,} labels ({wanted / total:.0%}) were asked for, and the run would "
        f"use {drawn:,} ({drawn / total:.0%}), as the group {group[:50]!r} has {size:,} rows and "
        "is never divided; ask for more labels, or prepare the data with smaller groups.",
    )


def report_classes(dataset: Dataset, split: LabelSplit) -> None:
    counts = collections.Counter(c for example in split.labeled for c in scores_of(example.label))
    each = [f"{name!r} {counts[index]:,}" for index, name in enumerate(dataset.task.classes)]
    fraction = len(split.labeled) / len(dataset.labeled("train"))
    logger.info(f"Using {fraction:.1%} of the labels. By class: {some_of(each, _CLASSES_NAMED)}.")
    for warning in missing_classes(dataset, split):
        logger.warning(warning)


def missing_classes(dataset: Dataset, split: LabelSplit) -> list[str]:
    """Warnings that name the classes for which the run has no label."""

    def named(examples: Sequence[Example]) -> set[str]:
        return {dataset.task.classes[c] for each in examples for c in scores_of(each.label)}

    in_train = named(dataset.split("train"))
    missing = {
        "No row of train has": set(dataset.task.classes) - in_train,
        "The labels that were drawn lack": in_train - named(split.labeled),
    }
    return [
        f"{lead} the {'classes' if len(names) > 1 else 'class'} "
        f"{some_of([repr(name) for name in sorted(names)], _CLASSES_NAMED)}, "
        "which the run therefore cannot learn."
        for lead, names in missing.items()
        if names
    ]


def require_known_words(
    model: Model, config: PairedConfig, dataset: Dataset, towers: Towers
) -> None:
    """Refuses train sentences that are mostly made of words which no tokenizer knows."""
    name = config.init_from or config.from_bert or "a new vocabulary of the words that occur twice"
    tokenizers = backbone_of(model.config).tokenizers(model, towers, name)
    sentences = [example.sentence for example in dataset.split("train") if example.sentence]
    require_known_language(sentences, tokenizers if sentences else {}, _MULTILINGUAL_FLAGS)


def report_word_dropout(dataset: Dataset) -> None:
    """Says how many train sentences word dropout has to leave whole."""
    sentences = [example.sentence for example in dataset.split("train") if example.sentence]
    if whole := sum(not looks_english(sentence) for sentence in sentences):
        logger.log(
            logging.WARNING if 2 * whole > len(sentences) else logging.INFO,
            f"Word dropout leaves {whole:,} of {len(sentences):,} sentences whole, as they do not "
            "look English, and only in English does it know which words must stay.",
        )


def warnings_of(
    method: Method, result: Result, folder: epath.Path, dataset: Dataset, split: LabelSplit
) -> list[str]:
    """The warnings that a reader of a finished run's score needs."""
    warnings = missing_classes(dataset, split) + _related_dev_rows(dataset, split)
    if method.uses_unlabeled and (warning := _no_unlabeled_warning(method, result, folder)):
        warnings.append(warning)
    return warnings


def _related_dev_rows(dataset: Dataset, split: LabelSplit) -> list[str]:
    """A warning if a table's split column has put relatives of the labelled rows into dev."""
    if not (dataset.columns and dataset.columns["label"]):  # a corpus's own splits are trusted
        return []
    dev, seen = dataset.labeled("dev"), SeenLabels.of_examples(split.labeled, dataset)
    related = [each.id for each in seen.relatives_among(dev, dataset)]
    warning = (
        f"{len(related):,} of {len(dev):,} dev rows ({some_of(related)}) share a picture, a group "
        "or all their content with the labelled rows, so the dev score may be too optimistic."
    )
    return [warning] if related else []


def _no_unlabeled_warning(method: Method, result: Result, folder: epath.Path) -> str | None:
    """A warning if the best weights date from before any unlabelled example affected the loss."""
    kept, steps = result["best_step"], result["steps"]
    used = [
        row.get("guess_used", 1)
        for row in read_rows(folder)
        if row["step"] <= kept and method.reads_unlabeled_at((row["step"] - 1) / steps)
    ]
    if not kept:
        reason = "training had not begun; no later step did better on dev"
    elif not method.reads_unlabeled_at((kept - 1) / steps):
        reason = "the method was still warming up, or its unlabeled_weight is 0"
    elif used and not any(used) and not getattr(method, "similarity_weight", 0):
        reason = "no guess had passed the method's threshold"
    else:
        return None
    return (
        "The kept model never saw an unlabelled row, so its score is not the method's: it is "
        f"from step {kept:,} of {steps:,}, when {reason}."
    )
