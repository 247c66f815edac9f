"""`mixmatch-jax evaluate`."""

import json
import sys

from absl import flags

from mixmatch_jax.cli import model_flags, runtime, table_flags
from mixmatch_jax.data.readers.corpus import SETTINGS
from mixmatch_jax.errors import require
from mixmatch_jax.inference.evaluation import evaluate, evaluate_table
from mixmatch_jax.runtime import hosts
from mixmatch_jax.scores.report import in_words

_FOR_STORES = ("data", "subsets", "phenomena")
_FOR_TABLES = ("extractor", "text_towers", "features", *SETTINGS)


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    model_flags.define_flags(values, model=True, towers=False)
    flags.DEFINE_string(
        "table", None, "A table of sentences, pictures and labels to score on.", values
    )
    flags.DEFINE_string(
        "data",
        None,
        "A store from `prepare` to score on, instead of --table. With neither, generated "
        "NLVR-style examples are scored.",
        values,
    )
    flags.DEFINE_string(
        "split",
        None,
        "The split to score; for a table, `all` means every row. Unset, dev for a store; for a "
        "table, its test rows, or else its dev rows, or else all.",
        values,
    )
    flags.DEFINE_string(
        "output",
        None,
        "A CSV file to write, with a line `id,prediction` for each row and no header.",
        values,
    )
    flags.DEFINE_string(
        "mistakes",
        None,
        "An HTML file to write, showing the model's most confident mistakes.",
        values,
    )
    flags.DEFINE_list(
        "subsets",
        [],
        "With --data, NLVR2's files of subsets to score separately, such as balanced_dev.json.",
        values,
    )
    flags.DEFINE_string(
        "phenomena",
        None,
        "With --data, NLVR2's file of sentences tagged by phenomenon, to score each tag.",
        values,
    )
    flags.DEFINE_bool(
        "json",
        False,
        "Print every score as JSON, with the summary on stderr. This is always done when stdout "
        "is not a terminal.",
        values,
    )
    table_flags.define_flags(values, "sentence", "id", "label", "group", "split")
    runtime.define_flags(values)


def run(values: flags.FlagValues) -> None:
    for_tables = [name for name in values if name in _FOR_TABLES or name.endswith("_column")]
    conflict = "cannot go with" if values.table else "needs"
    for name in _FOR_STORES if values.table else for_tables:
        require(not values[name].present, f"--{name} {conflict} --table; leave it out.")
    runtime.start(values)
    files = {"output": values.output, "mistakes": values.mistakes}
    if values.table:
        options, loading = table_flags.options(values), model_flags.load_arguments(values)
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
    if not hosts.is_primary():
        return
    as_json = values.json or not sys.stdout.isatty()
    print(in_words(scores), file=sys.stderr if as_json else sys.stdout)
    if as_json:  # a line for each key, however many classes there are
        lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in scores.items())
        print("{", ",\n".join(lines), "}", sep="\n")
