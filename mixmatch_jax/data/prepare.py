"""`prepare`: reading a corpus's own files, and writing them as a store."""

import logging

from etils import epath

from mixmatch_jax.data.readers.corpus import Columns, Options, Splits
from mixmatch_jax.data.readers.nlvr import read_nlvr
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.readers.vqa import read_vqa
from mixmatch_jax.data.store import write_store
from mixmatch_jax.data.tables.formats import Source, path_of
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, outputs, staging
from mixmatch_jax.task import Task

READERS = {"table": read_table_corpus, "nlvr2": read_nlvr2, "nlvr": read_nlvr, "vqa": read_vqa}
_TABLE_OPTIONS = ("missing_labels", "literal_labels", "label_separator", "soft_labels", "frames")
# Region features wait here until the store is whole. A hidden folder survives an interruption.
_CACHE = ".extracted"

logger = logging.getLogger(__name__)


def prepare(
    format: str, source: Source, output: epath.PathLike, options: Options | None = None
) -> None:
    """Writes a store that `train` and `evaluate` read.

    Args:
        format: a key of `READERS`.
        source: a table's file or a DataFrame, an annotation file, or a folder of annotation files.
        output: a new or empty folder.
        options: where the image features come from, and how to read a table.
    """
    options = options or Options()
    require(format in READERS, f"There is no format {format!r}; choose from {', '.join(READERS)}.")
    path, folder = path_of(source), folders.as_path(output)
    require(format == "vqa" or not options.classes, "--classes is for --format=vqa; leave it out.")
    if format != "table":
        require(path, f"Only a table can be a DataFrame; give the path of {format}'s files.")
        require(
            options.columns == Columns(),
            "Only a table has columns to name; leave out the flags that end in _column.",
        )
        for name in _TABLE_OPTIONS:
            require(not getattr(options, name), f"--{name} is for --format=table; leave it out.")
    inputs = {flag: getattr(options, flag) for flag in ("images", "features", "cache", "classes")}
    for flag, given in {"source": path, **inputs}.items():
        require(
            not (given and folders.is_inside(given, folder)),
            f"--{flag} is inside --output, which holds only the store; keep the two apart.",
        )
    with staging.new_folder(outputs.output_folder(folder)) as draft:
        corpus = READERS[format](source if path is None else path, options, folder / _CACHE)
        splits = write_store(
            corpus, draft, drop_missing=options.drop_missing, dtype=options.store_dtype
        )
    (folder / _CACHE).rmtree(missing_ok=True)
    logger.info(
        f"Wrote {folder}: {corpus.task}. Examples: {_describe_splits(splits, corpus.task)}."
    )


def _describe_splits(splits: Splits, task: Task) -> str:
    has_pictures = all if task.ordered else any  # an unordered set may have any size but 0
    has_text = any(each.sentence for split in splits.values() for each in split)
    sizes = []
    for name, split in splits.items():
        counts = [f"{sum(each.label is not None for each in split):,} labelled"]
        if has_text and (count := sum(not each.sentence for each in split)):
            counts.append(f"{count:,} without a sentence")
        if count := sum(not has_pictures(each.images) for each in split):
            counts.append(f"{count:,} without a picture")
        sizes.append(f"{name} {len(split):,} ({', '.join(counts)})")
    return ", ".join(sizes)
