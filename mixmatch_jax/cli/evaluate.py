"""`mixmatch-jax evaluate`."""

import json
import sys

from absl import flags

from mixmatch_jax.cli import model_flags, runtime, table_flags
from mixmatch_jax.errors import require
from mixmatch_jax.inference.breakdown import in_words
from mixmatch_jax.inference.evaluation import evaluate, evaluate_table
from mixmatch_jax.inference.tables import SETTINGS

_FOR_TABLES = ("extractor", "text_towers", "features", *SETTINGS)


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    model_flags.define_flags(values, model=True, towers=False)
    flags.DEFINE_string("table", None, "A table with labels.", values)
    flags.DEFINE_string("data", None, "Or a prepared store. With neither, generated pairs.", values)
    flags.DEFINE_string(
        "split",
        None,
        "The split to score. Unset, a store's dev; a table's test, or else dev, or else all.",
        values,
    )
    flags.DEFINE_string("output", None, "Where to write id,prediction lines.", values)
    flags.DEFINE_string("mistakes", None, "Where to write an HTML page of the mistakes.", values)
    flags.DEFINE_list("subsets", [], "Annotation files to score too, as balanced_dev.json.", values)
    flags.DEFINE_string("phenomena", None, "A file of sentences tagged by phenomenon.", values)
    flags.DEFINE_bool("json", False, "Print every score as JSON, as is done into a pipe.", values)
    table_flags.define_flags(values, "sentence", "id", "label", "group", "split")
    runtime.define_flags(values)


def run(values: flags.FlagValues) -> None:
    for_tables = [n for n in values if n in _FOR_TABLES or n.endswith("_column")]
    others = ("data", "subsets", "phenomena") if values.table else for_tables
    for name in others:
        needs = "cannot go with" if values.table else "needs"
        require(not values[name].present, f"--{name} {needs} --table; leave it out.")
    runtime.start(values)
    files = {"output": values.output, "mistakes": values.mistakes}
    if values.table:
        options, loading = table_flags.options(values), model_flags.loading(values)
        scores = evaluate_table(
            values.model, values.table, values.split, options, **files, **loading
        )
    else:
        scores = evaluate(
            values.model,
            values.data,
            values.split or "dev",
            **files,
            subsets=values.subsets,
            phenomena=values.phenomena,
            precision=values.precision,
            max_tokens=values.max_tokens,
        )
    if not runtime.on_primary(scores):
        return
    as_json = values.json or not sys.stdout.isatty()
    print(in_words(scores), file=sys.stderr if as_json else sys.stdout)
    if as_json:  # a line for each key, however many classes there are
        lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in scores.items())
        print("{", ",\n".join(lines), "}", sep="\n")
