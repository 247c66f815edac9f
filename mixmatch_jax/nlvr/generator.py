"""The source of generated examples for the counting objective and for replay.

In replay, generated statements join the labelled batches, so that fine-tuning does not forget them.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Shaped
from tokenizers import Tokenizer

from mixmatch_jax.batch import AnyArray, Batch, Inputs
from mixmatch_jax.data.batching.batches import TrainingBatches
from mixmatch_jax.errors import require
from mixmatch_jax.models.config import DataShape
from mixmatch_jax.nlvr.counting import Counting, CountingBatches, CountingClassifier
from mixmatch_jax.nlvr.grammars import GRAMMARS
from mixmatch_jax.nlvr.statements import Statements
from mixmatch_jax.ops import BatchJoin

_VOCABULARY_EXAMPLES = 20_000


class CountingGenerator:
    """An endless supply of NLVR-like statements, with the model and the loss that learn from it.

    The grammar "simple" describes a single image, and "nlvr" three boxes, as NLVR does.
    """

    module = CountingClassifier
    objective = Counting()

    def __init__(self, grammar: str, seed: int) -> None:
        require(grammar in GRAMMARS, f"No grammar {grammar!r}; choose from {', '.join(GRAMMARS)}.")
        self._grammar, self._seed = grammar, seed
        self.max_tokens = GRAMMARS[grammar].max_words + 2

    @functools.cached_property
    def shape(self) -> Statements:
        return Statements(self._grammar, f"train/{self._seed}")

    def sentences(self) -> list[str]:
        """A sample that contains every word, to build a vocabulary from."""
        return [each.sentence for each in self.shape.draw(_VOCABULARY_EXAMPLES, index=-1)]

    def batches(self, tokenizer: Tokenizer, batch_size: int) -> CountingBatches:
        return CountingBatches(self.shape, tokenizer, batch_size)

    def held_out(self, tokenizer: Tokenizer, batch_size: int) -> CountingBatches:
        return CountingBatches(Statements(self._grammar, "dev"), tokenizer, batch_size)

    def replayed(
        self, real: TrainingBatches, data: DataShape, tokenizer: Tokenizer, batch_size: int
    ) -> "ReplayingBatches":
        statements = Statements(self._grammar, f"replay/{self._seed}", questions=False)
        require(
            (statements.task, statements.feature_size) == (data.task, data.feature_size),
            f"Replay generates examples ({statements.task}) with NLVR's scene features, which this "
            "data does not have; set replay_batch_size to 0.",
        )
        return ReplayingBatches(real, CountingBatches(statements, tokenizer, batch_size))


@dataclasses.dataclass(frozen=True)
class ReplayingBatches:
    """The real batches, with generated examples appended to their labelled part."""

    real: TrainingBatches
    generated: CountingBatches

    def __call__(self, step: int, host: int = 0, num_hosts: int = 1) -> Batch:
        batch, replayed = self.real(step, host, num_hosts), self.generated(step, host, num_hosts)
        both = batch.labeled, replayed.inputs
        tokens = max(inputs.token_ids.shape[1] for inputs in both)
        regions = max(inputs.region_mask.shape[2] for inputs in both)
        real, generated = (_padded(inputs, tokens, regions) for inputs in both)
        joiner = BatchJoin.of(real, generated)  # gives one global order on any number of hosts
        return batch._replace(
            labeled=joiner.join(real, generated, np),
            labels=joiner.join(batch.labels, replayed.labels, np),
            unlabeled=batch.unlabeled and _padded(batch.unlabeled, tokens, regions),
        )


def _padded(inputs: Inputs, tokens: int, regions: int) -> Inputs:
    def pad(array: Shaped[AnyArray, "*shape"], axis: int, size: int) -> np.ndarray:
        widths = [(0, 0)] * array.ndim
        widths[axis] = (0, size - array.shape[axis])
        return np.pad(array, widths)

    return Inputs(
        *(pad(array, 1, tokens) for array in inputs[:2]),
        *(pad(array, 2, regions) for array in inputs[2:]),
    )
