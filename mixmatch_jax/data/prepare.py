"""From a corpus's own files to a store."""

import logging

from etils import epath

from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.nlvr import read_nlvr
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2
from mixmatch_jax.data.readers.table import read_table_corpus
from mixmatch_jax.data.store import write_store
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders

READERS = {"table": read_table_corpus, "nlvr2": read_nlvr2, "nlvr": read_nlvr}
_CACHE = ".extracted"  # hidden, so that it outlives an interrupted attempt

logger = logging.getLogger(__name__)


def prepare(
    format: str, source: epath.PathLike, output: epath.PathLike, options: Options | None = None
) -> None:
    """Writes a store that `train` and `evaluate` read.

    Args:
        format: a key of `READERS`.
        source: a table, an annotation file, or a folder of annotation files.
        output: a new or empty folder.
        options: where the regions come from, and the names of a table's columns.
    """
    options = options or Options()
    require(format in READERS, f"There is no format {format!r}; choose from {', '.join(READERS)}.")
    require(format == "table" or options.columns == Columns(), "Only a table has columns to name.")
    with folders.new_folder(output) as folder:
        corpus = READERS[format](folders.as_path(source), options, folder / _CACHE)
        splits = write_store(corpus, folder, drop_missing=options.drop_missing)
    (folder / _CACHE).rmtree(missing_ok=True)
    sizes = ", ".join(
        f"{name} {len(split):,} ({sum(each.label is not None for each in split):,} labelled)"
        for name, split in splits.items()
    )
    logger.info(f"Wrote {folder}: {corpus.task}. Examples: {sizes}.")
