"""This project's side of the benchmarks of encoding and of single predictions."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mixmatch_jax
from benchmarks.turns import timed
from mixmatch_jax.data.encoders import PictureEncoder, TextEncoder
from mixmatch_jax.models.two_towers import block_specs


class Siglip:
    def __init__(self, name: str, dtype: str) -> None:
        self._encoders = {
            "pictures": PictureEncoder(name, precision=dtype),
            "sentences": TextEncoder(name, dtype),
        }

    def seconds(self, kind: str, items: Sequence[str]) -> float:
        keyed = {str(index): item for index, item in enumerate(items)}
        return timed(lambda: list(self._encoders[kind].encoded(keyed, quiet=True)))


class SingleRows:
    def __init__(self, folder: str) -> None:
        self._model = mixmatch_jax.load(folder)

    def towers(self) -> list[str]:
        config = self._model.config
        return [each.record.name for each in block_specs(config)]

    def seconds(self, sentence: str, picture: str) -> float:
        return timed(lambda: self._model.predict([sentence], [picture]))

    def resident_megabytes(self) -> float:
        """The process's resident memory. This works only on Linux."""
        return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


class WholeTable:
    """What `predict` does once its model is loaded, with no vector in the cache."""

    def __init__(self, folder: str, table: str) -> None:
        self._model, self._table = mixmatch_jax.load(folder), table

    def answers(self) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as empty:
            os.environ["XDG_CACHE_HOME"] = empty
            return [row._asdict() for row in mixmatch_jax.predict_table(self._model, self._table)]
