"""Writing a vector for each row of a table to a NumPy .npz file, for `embed`."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.row_encoder import RowEncoder
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.runtime import outputs

# The archive's comment, by which a later `embed` knows that it may replace the file.
_MARK = b"mixmatch_jax vectors, format version 1"
_ROWS_PER_CHUNK = 2048

Chunks = Iterable[Float[np.ndarray, "rows width"]]


def tower_vectors(rows: Rows, towers: RowEncoder, cache: VectorCache) -> Iterator[np.ndarray]:
    """Yields chunks of rows, each row being the towers' pooled vectors, concatenated unscaled."""
    for start in range(0, len(rows), _ROWS_PER_CHUNK):
        chunk = rows.subset(range(len(rows))[start : start + _ROWS_PER_CHUNK])
        yield np.hstack(towers.blocks(chunk, cache))


def write_vectors(path: epath.PathLike, ids: Sequence[str], chunks: Chunks) -> None:
    """Writes the arrays `id` and `vectors`. Unlike `np.savez`, it holds one chunk at a time."""
    with outputs.writing(path, VECTORS) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = _MARK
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
        return zipfile.is_zipfile(file) and zipfile.ZipFile(file).comment == _MARK


VECTORS = outputs.OutputKind("vectors", _holds_vectors)
