"""Where a run's data comes from."""

from etils import epath

from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.nlvr.pairs import generated_pairs


def load_dataset(path: epath.PathLike | None) -> Dataset:
    """A prepared store or, without a path, the generated pairs."""
    if path is None:
        return generated_pairs()
    # Imported here, so that all but stores work on a machine without TFDS.
    from mixmatch_jax.data.store import open_store

    return open_store(path)
