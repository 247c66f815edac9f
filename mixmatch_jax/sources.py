"""Where a run's data comes from: a store, or the generator. The trainer knows neither."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.data.batches import TrainingBatches
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.models.config import DataShape
from mixmatch_jax.nlvr.generator import CountingGenerator
from mixmatch_jax.nlvr.pairs import generated_pairs

Batches = Callable[[int, int, int], Any]
"""Gives (step, host, number of hosts) that host's rows of the step's batch."""


class Generator(Protocol):
    """An endless supply of labelled examples, with the model and the loss that learn from it."""

    module: type[Classifier]
    objective: Any
    max_tokens: int

    @property
    def shape(self) -> DataShape: ...

    def sentences(self) -> Sequence[str]:
        """Enough of them to hold every word."""

    def batches(self, tokenizer: Tokenizer, batch_size: int) -> tuple[Batches, Batches]:
        """To train on, and to score on."""

    def replayed(
        self, real: TrainingBatches, data: DataShape, tokenizer: Tokenizer, batch_size: int
    ) -> Batches:
        """The real batches, with this many generated examples among the labelled ones."""


def generator(grammar: str, seed: int) -> Generator:
    return CountingGenerator(grammar, seed)


def load_dataset(path: epath.PathLike | None) -> Dataset:
    """A prepared store or, without a path, the generated pairs."""
    if path is None:
        return generated_pairs()
    # Imported here, so that all but stores work on a machine without TFDS.
    from mixmatch_jax.data.store import open_store

    return open_store(path)
