"""`mixmatch-jax suggest`."""

import itertools
import os
import shlex
from typing import Annotated, Any

from mixmatch_jax.cli import fit
from mixmatch_jax.cli.model_flags import ModelFlags
from mixmatch_jax.data.readers.corpus import COLUMNS
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.few_labels.label_tables import SUGGESTIONS
from mixmatch_jax.few_labels.session import Session
from mixmatch_jax.settings import AtLeast
from mixmatch_jax.task import SOFT
from mixmatch_jax.weights.saved_model import FIT_RECORD
from mixmatch_jax.weights.standalone import is_fitted


class Command(ModelFlags, fit.SessionFlags):
    """Writes the rows to label next, and prints the `fit` command that learns from them.

    Attributes:
        count: how many rows to suggest.
        output: the table to write the rows to (.csv, .xlsx and so on), for you to fill in their
            labels.
        model: if given, the rows that it is uncertain about are preferred.
    """

    count: Annotated[int, AtLeast(1)]
    output: str

    def run(self) -> None:
        self.start()
        output_table(self.output, SUGGESTIONS, self.tables)
        settings = {"model": self.model, "prompt": self.prompt, **self.towers, **self.settings}
        session = Session(self.tables, **settings)
        ids = session.suggest(self.count, self.output, seed=self.seed)
        print(f"Wrote {len(ids):,} rows to {self.output}. Fill in their labels, then run")
        print(shlex.join(["mixmatch-jax", "fit", *self._fit_flags(session)]))

    def _fit_flags(self, session: Session) -> list[str]:
        """The flags with which `fit` reads the tables as they were read here, with those towers."""
        # A model remembers what the user did not have to repeat, but `fit` takes no model.
        settings = _as_read(session.table) if session.model else {}
        names = itertools.chain(["model"], (f"model{number}" for number in itertools.count(2)))
        output = next(name for name in names if not os.path.exists(name))
        if self.model and session.model and is_fitted(self.model):
            config, output = session.model.config, self.model
            settings["extractor"] = config.extractor and config.extractor.name
            settings["text_towers"] = [each.name for each in config.text_towers]
            settings |= session.model.saved.records[FIT_RECORD].get("flags", {})
        shared = {flag.name for flag in fit.SessionFlags.declared() if not flag.required}
        settings |= {name: value for name, value in self.given.items() if name in shared}
        flags = [_flag(name, value) for name, value in settings.items() if value is not None]
        tables = [f"--table={name}" for name in [*self.tables, self.output]]
        return [*tables, *flags, f"--output={output}"]


def _as_read(table: Table) -> dict[str, Any]:
    """The settings that the table was read with. Those that need no flag are None."""
    settings: dict[str, Any] = {}
    for flag, field in COLUMNS.items():
        found, usual = getattr(table.columns, field), flag.removesuffix("_column")
        settings[flag] = None if found in (usual, (usual,)) else found
    sentence = settings["sentence_column"] if table.columns.sentence else ""
    if table.columns.texts:
        sentence = [table.columns.sentence, *table.columns.texts]
    return settings | {
        "sentence_column": sentence,
        "feature_columns": table.columns.features or None,
        "frames": table.columns.frames,
        "label_separator": table.separator,
        "soft_labels": table.kind == SOFT or None,
    }


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={','.join(value) if isinstance(value, list | tuple) else value}"
