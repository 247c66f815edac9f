"""The reader for `prepare --format=table`: from a user's table to examples in splits."""

import logging

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.corpus import Corpus, Options, Splits
from mixmatch_jax.data.readers.image_lookup import encoded_corpus, precomputed_features
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.data.tables.formats import Source
from mixmatch_jax.data.tables.holdout import with_dev
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.data.tables.table import Table, warn_of_untrained_classes
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.task import scores_of

logger = logging.getLogger(__name__)


def read_table_corpus(source: Source, options: Options, cache: epath.Path) -> Corpus:
    """Checks the table and its pictures, and holds out a dev split if the table marks none."""
    table = open_table(source, options)
    require(
        not table.columns.fields,
        "A store holds one column of text and no feature columns; `fit` takes those.",
    )
    table.log_summary()
    splits = _given_splits(table)
    if "train" in splits and "dev" not in splits:
        splits |= _with_held_out_dev(splits["train"], table.classes)
    if not table.task.num_images:
        require(
            not (options.features or options.images or options.extractor),
            f"{table.name} has no pictures, so --features, --images and --extractor do not apply; "
            "leave them out, or check --image_column.",
        )
        options.require_no_tower(f"{table.name} has none")
        corpus = Corpus(table.task, splits, (), None)
    elif options.features:
        features = precomputed_features(table.places_by_file(), options, source=table.name)
        corpus = Corpus(table.task, splits, features.images, features.extractor)
    else:
        corpus = encoded_corpus(table.task, splits, table.pictures, options, cache)
    return corpus._replace(columns=table.columns)


def _given_splits(table: Table) -> Splits:
    """Divides the examples as the split column says, and warns of overlaps with train."""
    splits: Splits = {}
    for entry, example in zip(table.usable, table.examples, strict=True):
        splits.setdefault(entry.split, []).append(example)
    train = SeenLabels.of_table(table, [entry.split == "train" for entry in table.usable])
    for name, split in splits.items():
        if name != "train" and (shared := [e.id for e in train.relatives_among(split, table)]):
            logger.warning(
                f"The rows {some_of(shared)} of {name} share an image, a group or all their "
                "content with train, so their scores may be too optimistic."
            )
    return splits


def _with_held_out_dev(examples: list[Example], classes: tuple[str, ...]) -> Splits:
    """Divides the train split into train and dev, and warns if either is short of labels."""
    splits = {"train": [], **with_dev(examples)}
    labels = {
        name: [classes[index] for each in split for index in scores_of(each.label)]
        for name, split in splits.items()
    }
    warn_of_untrained_classes(labels)
    if labels["train"] and not labels.get("dev"):
        logger.warning(
            "No labelled row is held out as dev, so training cannot choose its best weights; "
            "label more rows, or mark some as dev in a column named split."
        )
    return splits
