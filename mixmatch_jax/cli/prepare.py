"""`mixmatch-jax prepare`."""

from dataclasses import fields
from typing import Annotated

from mixmatch_jax.cli.declaring import Flags
from mixmatch_jax.cli.model_flags import table_flags
from mixmatch_jax.data.prepare import READERS, prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.settings import OneOf
from mixmatch_jax.training.compilation import cache_compilations

_OPTIONS = [field.name for field in fields(Options) if field.name != "columns"]


class Command(Flags):
    """Turns a table or a corpus into a store for `train` and `evaluate`.

    Attributes:
        format: what --source is: your own table, or a published corpus.
        source: the data to read: a table (CSV, TSV, JSON Lines, Parquet or .xlsx), or a corpus's
            annotation file or folder of them.
        output: a new or empty folder to write the store to.
        images: a corpus's pictures are found by name anywhere under it.
    """

    format: Annotated[str, OneOf(READERS)]
    source: str
    output: str
    borrowed = table_flags(*_OPTIONS, labels=True)

    def run(self) -> None:
        cache_compilations()
        prepare(self.format, self.source, self.output, Options.named(**self.settings))
