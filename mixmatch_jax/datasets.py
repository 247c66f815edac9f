"""Where a run's data comes from: a prepared store, or a generator of synthetic examples.

Training code reaches both only through this module, so it depends on no particular corpus.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.data.batching.batches import TrainingBatches
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import DataShape
from mixmatch_jax.nlvr.generator import CountingGenerator
from mixmatch_jax.nlvr.pairs import generated_pairs

Batches = Callable[[int, int, int], Any]
"""Takes (step, host, number of hosts), and returns that host's rows of the step's batch."""


class Generator(Protocol):
    """An endless supply of labelled examples, with the model and the loss that learn from it."""

    module: type[EncoderClassifier]
    objective: Any
    max_tokens: int

    @property
    def shape(self) -> DataShape: ...

    def sentences(self) -> Sequence[str]:
        """A sample of sentences that contains every word, to build a vocabulary from."""

    def batches(self, tokenizer: Tokenizer, batch_size: int) -> tuple[Batches, Batches]:
        """The batches to train on, and held-out ones to evaluate on."""

    def replayed(
        self, real: TrainingBatches, data: DataShape, tokenizer: Tokenizer, batch_size: int
    ) -> Batches:
        """The real batches, with `batch_size` generated examples added to the labelled ones."""


def generator(grammar: str, seed: int) -> Generator:
    return CountingGenerator(grammar, seed)


def load_dataset(path: epath.PathLike | None) -> Dataset:
    """A prepared store or, without a path, the generated pairs."""
    if path is None:
        return generated_pairs()
    # Imported here, so that everything else works on a machine without TFDS.
    from mixmatch_jax.data.store import open_store

    return open_store(path)
