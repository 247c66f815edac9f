"""The frozen text towers that a run or a study has loaded."""

from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.models.extractor import Extractor


class LoadedTowers:
    """Maps a text tower's name or record to its encoder, and loads each tower only once.

    Attributes:
        cache: the towers' outputs on disk, so that no sentence is encoded twice.
    """

    def __init__(self) -> None:
        self.cache = VectorCache()
        self._texts: dict[str | Extractor, TextEncoder] = {}

    def __getitem__(self, source: str | Extractor) -> TextEncoder:
        if source not in self._texts:
            encoder = TextEncoder(source)
            self._texts |= {source: encoder, encoder.extractor: encoder}
            # A study's later runs then read the tower as its earlier ones did.
            self._texts.setdefault(encoder.extractor.name, encoder)
        return self._texts[source]
