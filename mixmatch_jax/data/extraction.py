"""Region features for a store, from picture files."""

from collections.abc import Iterator, Mapping

from etils import epath

from mixmatch_jax.data.dataset import Image
from mixmatch_jax.data.encoders import PictureEncoder
from mixmatch_jax.data.vector_cache import VectorCache


class PictureFeatures:
    """Always in float32, so that a store made on one machine suits a model from another."""

    def __init__(self, source: str, grid: int | None) -> None:
        self._encoder = PictureEncoder(source, grid)
        self.extractor = self._encoder.extractor

    def images(
        self, pictures: Mapping[str, epath.Path], cache: epath.Path | None
    ) -> Iterator[Image]:
        """`pictures` is by a hash of the file. A second attempt resumes from `cache`."""
        for digest, features in self._encoder.encoded(pictures, VectorCache(cache), quiet=True):
            yield Image(digest, features, self._encoder.boxes)
