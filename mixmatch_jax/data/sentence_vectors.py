"""The frozen text towers of a run or a study."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.models.extractor import Extractor


class TextTowers:
    """Loads each tower once. The cache on disk keeps each sentence from being encoded twice."""

    def __init__(self) -> None:
        self._loaded: dict[str | Extractor, TextEncoder] = {}

    def __getitem__(self, source: str | Extractor) -> TextEncoder:
        if source not in self._loaded:
            encoder = TextEncoder(source)
            self._loaded |= {source: encoder, encoder.extractor: encoder}
        return self._loaded[source]

    def vectors(
        self, towers: Sequence[Extractor], sentences: Sequence[str]
    ) -> list[Float[np.ndarray, "sentences width"]]:
        return [self[tower].vectors(sentences, VectorCache()) for tower in towers]
