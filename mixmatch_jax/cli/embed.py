"""`mixmatch-jax embed`."""

from typing import Annotated

from mixmatch_jax.cli.model_flags import ModelFlags, TowerFlags, table_flags
from mixmatch_jax.inference.embedding import embed
from mixmatch_jax.runtime.precision import ENCODER_PRECISIONS
from mixmatch_jax.settings import OneOf


class Command(ModelFlags, TowerFlags):
    """Writes a vector for each row of a table.

    Attributes:
        table: the table of sentences and pictures to embed.
        output: the .npz file to write, with the arrays `id` and `vectors`.
        model: the vectors are then the input of its classification head. Unset, they are the
            towers' own vectors, concatenated.
        precision: unset, it is auto, but float32 on an accelerator without --model.
    """

    table: str
    output: str
    precision: Annotated[str | None, OneOf(ENCODER_PRECISIONS)] = None  # type: ignore[assignment]
    borrowed = table_flags("features", labels=False)

    def run(self) -> None:
        self.start()
        embed(self.table, self.output, self.options, model=self.model, **self.encoders)
