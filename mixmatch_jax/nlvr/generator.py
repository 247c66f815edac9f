"""The source of generated examples for the counting objective and for replay."""

import functools
from typing import Any

from tokenizers import Tokenizer

from mixmatch_jax.data.batches import TrainingBatches
from mixmatch_jax.errors import require
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import DataShape
from mixmatch_jax.nlvr.batches import CountingBatches
from mixmatch_jax.nlvr.counting import Counting, CountingClassifier
from mixmatch_jax.nlvr.grammars import GRAMMARS
from mixmatch_jax.nlvr.replay import ReplayingBatches
from mixmatch_jax.nlvr.statements import Statements

_VOCABULARY_EXAMPLES = 20_000


class CountingGenerator:
    """The `sources.Generator` of NLVR-like statements.

    The grammar "simple" describes a single image, and "nlvr" three boxes, as NLVR does.
    """

    module: type[EncoderClassifier] = CountingClassifier
    objective: Any = Counting()

    def __init__(self, grammar: str, seed: int) -> None:
        require(grammar in GRAMMARS, f"No grammar {grammar!r}; choose from {', '.join(GRAMMARS)}.")
        self._grammar, self._seed = grammar, seed
        self.max_tokens = GRAMMARS[grammar].max_words + 2

    @functools.cached_property
    def shape(self) -> Statements:
        return Statements(self._grammar, f"train/{self._seed}")

    def sentences(self) -> list[str]:
        return [each.sentence for each in self.shape.draw(_VOCABULARY_EXAMPLES, index=-1)]

    def batches(
        self, tokenizer: Tokenizer, batch_size: int
    ) -> tuple[CountingBatches, CountingBatches]:
        held_out = Statements(self._grammar, "dev")
        return (
            CountingBatches(self.shape, tokenizer, batch_size),
            CountingBatches(held_out, tokenizer, batch_size),
        )

    def replayed(
        self, real: TrainingBatches, data: DataShape, tokenizer: Tokenizer, batch_size: int
    ) -> ReplayingBatches:
        statements = Statements(self._grammar, f"replay/{self._seed}", questions=False)
        require(
            (statements.task, statements.feature_size) == (data.task, data.feature_size),
            f"Replay generates examples ({statements.task}) with NLVR's scene features, which this "
            "data does not have; set replay_batch_size to 0.",
        )
        return ReplayingBatches(real, CountingBatches(statements, tokenizer, batch_size))
