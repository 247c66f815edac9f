"""`mixmatch-jax evaluate`."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from mixmatch_jax.cli.model_flags import ClassifierFlags, table_flags
from mixmatch_jax.cli.runtime import HostFlags
from mixmatch_jax.errors import require
from mixmatch_jax.inference.evaluation import evaluate, evaluate_table
from mixmatch_jax.runtime import hosts
from mixmatch_jax.scores.report import in_words


class Command(ClassifierFlags, HostFlags):
    """Scores a model on a table or a store.

    Attributes:
        table: a table of sentences, pictures and labels to score on.
        data: a store from `prepare` to score on, instead of --table. With neither, generated
            NLVR-style examples are scored.
        split: the split to score; for a table, `all` means every row. Unset, dev for a store; for a
            table, its test rows, or else its dev rows, or else all.
        output: a CSV file to write, with a line `id,prediction` for each row and no header.
        mistakes: an HTML file to write, showing the model's most confident mistakes.
        subsets: with --data, NLVR2's files of subsets to score separately, such as
            balanced_dev.json.
        phenomena: with --data, NLVR2's file of sentences tagged by phenomenon, to score each tag.
        json: print every score as JSON, with the summary on stderr. This is always done when stdout
            is not a terminal.
    """

    table: str | None = None
    data: str | None = None
    split: str | None = None
    output: str | None = None
    mistakes: str | None = None
    subsets: Sequence[str] = ()
    phenomena: str | None = None
    json: bool = False
    borrowed = table_flags("features", labels=True)

    def run(self) -> None:
        for_stores = ["data", "subsets", "phenomena"]
        for_tables = ["extractor", "text_towers", "cross_modal", *self.settings]
        conflict = "cannot go with" if self.table else "needs"
        for name in for_stores if self.table else for_tables:
            require(name not in self.given, f"--{name} {conflict} --table; leave it out.")
        self.start()
        scores = self._scores(
            output=self.output, mistakes=self.mistakes, max_tokens=self.max_tokens
        )
        if not hosts.is_primary():
            return
        as_json = self.json or not sys.stdout.isatty()
        print(in_words(scores), file=sys.stderr if as_json else sys.stdout)
        if as_json:  # a line for each key, however many classes there are
            lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in scores.items())
            print("{", ",\n".join(lines), "}", sep="\n")

    def _scores(self, **shared: Any) -> dict[str, Any]:
        if self.table:
            shared |= self.encoders
            return evaluate_table(self.model, self.table, self.split, self.options, **shared)
        shared |= {"subsets": self.subsets, "phenomena": self.phenomena}
        split = self.split or "dev"
        return evaluate(self.model, self.data, split, precision=self.precision, **shared)
