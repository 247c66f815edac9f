"""Where a run's data comes from: a prepared store, or a generator of synthetic examples.

Training code reaches both only through this module, so it depends on no particular corpus.
"""

from etils import epath

from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.nlvr.generator import CountingGenerator
from mixmatch_jax.nlvr.pairs import generated_pairs

__all__ = ["CountingGenerator", "load_dataset"]


def load_dataset(path: epath.PathLike | None) -> Dataset:
    """A prepared store or, without a path, the generated pairs."""
    if path is None:
        return generated_pairs()
    # Imported here, so that everything else works on a machine without TFDS.
    from mixmatch_jax.data.store import open_store

    return open_store(path)
