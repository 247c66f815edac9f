"""From a corpus's own files to a store."""

from etils import epath

from mixmatch_jax.data.readers.nlvr import read_nlvr
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2
from mixmatch_jax.data.store import write_store
from mixmatch_jax.errors import require
from mixmatch_jax.folders import as_path

READERS = {"nlvr2": read_nlvr2, "nlvr": read_nlvr}


def prepare(
    format: str,
    source: epath.PathLike,
    output: epath.PathLike,
    *,
    features: epath.PathLike | None = None,
    drop_missing: bool = False,
) -> None:
    """Writes a store that `train` and `evaluate` read.

    Args:
        format: a key of `READERS`.
        source: one annotation file, or a folder of them.
        output: a new or empty folder.
        features: for NLVR2, a TSV file of region features, its zip, or a folder of them.
        drop_missing: leave out examples whose images have no features, instead of failing.
    """
    require(format in READERS, f"There is no format {format!r}; choose from {', '.join(READERS)}.")
    corpus = READERS[format](as_path(source), as_path(features) if features else None)
    write_store(corpus, output, drop_missing=drop_missing)
