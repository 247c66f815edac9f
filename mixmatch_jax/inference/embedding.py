"""`embed`: a vector for each row of a table, in a NumPy .npz file."""

import logging
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.formats import TABLE_SUFFIXES, Source, path_of
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import require
from mixmatch_jax.inference.classifier import load
from mixmatch_jax.migrations import VECTORS_MARK
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.runtime import outputs
from mixmatch_jax.runtime.precision import default_precision

_ROWS_PER_CHUNK = 2048

Chunks = Iterable[Float[np.ndarray, "rows width"]]


logger = logging.getLogger(__name__)


def embed(
    table: Source,
    output: epath.PathLike,
    options: Options | None = None,
    *,
    model: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    cross_modal: Sequence[epath.PathLike] | None = None,
    precision: str = "auto",
) -> None:
    """Writes the arrays `id` and `vectors`.

    With a `model`, the vectors are the input of its head. Without one, they are the towers' pooled
    vectors side by side, and on an accelerator `precision` "auto" is float32.
    """
    options = options or Options()
    path = outputs.output_file(output, VECTORS, [path_of(table), options.features])
    require(
        path.suffix.lower() not in (*TABLE_SUFFIXES, ".npy"),
        f"The vectors are written as a .npz file, which {path.name} does not say; rename it.",
    )
    require(
        model or not options.features, "--features needs --model; name the model that reads them."
    )
    require(model or not cross_modal, "--cross_modal needs --model; name one that `fit` made.")
    choice: dict[str, Any] = {"extractor": options.extractor, "text_towers": text_towers}
    classifier = (
        load(model, cross_modal=cross_modal, precision=precision, **choice) if model else None
    )
    opened = open_table(table, options, classifier, labels=False)
    chunks: Chunks
    if classifier:
        chunks = (each.features for each in classifier.table_outputs(opened, options))
    else:
        precision = default_precision() if precision == "auto" else precision
        towers = Towers(precision, options.prediction_cache())
        rows = Rows.of_table(opened)
        chunks = _tower_vectors(rows, towers.linear_model(opened, **choice), towers)
    _write_vectors(path, [entry.id for entry in opened.usable], chunks)
    logger.info(f"Wrote the vectors of {len(opened.usable):,} rows to {path}.")


def _tower_vectors(rows: Rows, model: ModelConfig, towers: Towers) -> Iterator[np.ndarray]:
    for chunk in rows.chunks(_ROWS_PER_CHUNK):
        yield np.hstack(towers.vectors(chunk, model))


def _write_vectors(path: epath.PathLike, ids: Sequence[str], chunks: Chunks) -> None:
    """Unlike `np.savez`, it holds one chunk at a time."""
    with outputs.writing(path, VECTORS) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = VECTORS_MARK
        with archive.open("id.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(ids))
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            for index, chunk in enumerate(chunks):
                if index == 0:
                    shape = len(ids), chunk.shape[1]
                    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(chunk.astype("<f4").tobytes())


def _holds_vectors(path: epath.Path) -> bool:
    with path.open("rb") as file:
        return zipfile.is_zipfile(file) and zipfile.ZipFile(file).comment == VECTORS_MARK


VECTORS = outputs.OutputKind("vectors", _holds_vectors)
