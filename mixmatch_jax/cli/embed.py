"""`mixmatch-jax embed`."""

from mixmatch_jax.cli.model_flags import ModelFlags, TowerFlags, table_flags
from mixmatch_jax.inference.embedding import embed


class Command(ModelFlags, TowerFlags):
    """Writes a vector for each row of a table.

    Attributes:
        table: the table of sentences and pictures to embed.
        output: the .npz file to write, with the arrays `id` and `vectors`.
        model: the vectors are then the input of its classification head. Unset, they are the
            towers' own vectors, concatenated.
        precision: on an accelerator without --model, auto is float32.
    """

    table: str
    output: str
    borrowed = table_flags("features", labels=False)

    def run(self) -> None:
        self.start()
        embed(self.table, self.output, self.options, model=self.model, **self.encoders)
