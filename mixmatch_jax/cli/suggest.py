"""`mixmatch-jax suggest`."""

import dataclasses
import itertools
import os
import shlex
from typing import Any

from absl import flags

from mixmatch_jax.cli import fit, model_flags, runtime, table_flags
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.few_labels.session import Session, is_fitted
from mixmatch_jax.few_labels.suggestions import SUGGESTIONS
from mixmatch_jax.task import SOFT
from mixmatch_jax.training.compilation import cache_compilations


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    fit.define_table_flags(values)
    flags.DEFINE_integer(
        "count", None, "How many rows to suggest.", lower_bound=1, flag_values=values, required=True
    )
    flags.DEFINE_string(
        "output",
        None,
        "The table to write the rows to (.csv, .xlsx and so on), for you to fill in their labels.",
        values,
        required=True,
    )
    model_flags.define_flags(values, model=True, towers=True)
    values["model"].help += " If given, the rows that it is uncertain about are preferred."
    runtime.define_code_flag(values)


def run(values: flags.FlagValues) -> None:
    cache_compilations()
    runtime.run_code(values)
    output_table(values.output, SUGGESTIONS, fit.tables(values))
    towers: dict[str, Any] = {
        name: values[name].value for name in ("extractor", "text_towers", "precision")
    }
    session = Session(
        fit.tables(values), model=values.model, **towers, **table_flags.settings(values)
    )
    ids = session.suggest(values.count, values.output, seed=values.seed)
    print(f"Wrote {len(ids):,} rows to {values.output}. Fill in their labels, then run")
    print(shlex.join(["mixmatch-jax", "fit", *_fit_flags(values, session)]))


def _fit_flags(values: flags.FlagValues, session: Session) -> list[str]:
    """The flags with which `fit` reads the tables as they were read here, with the same towers."""
    own = ("table", "count", "output", "model", "code")
    settings = {name: values[name].value for name in values if values[name].present}
    settings = {name: value for name, value in settings.items() if name not in own}
    refits = values.model and is_fitted(values.model)
    if session.model:  # it remembers what the user did not have to repeat
        table, config = session.table, session.model.config
        columns = dataclasses.asdict(table.columns)
        remembered = {
            **{
                f"{k}_column": columns[k]
                for k in ("label", "id", "group", "split")
                if columns[k] != k
            },
            "sentence_column": None
            if table.columns.sentence == "sentence"
            else columns["sentence"] or "",
            "image_column": None if table.columns.images == ("image",) else table.columns.images,
            "frames": table.columns.frames,
            "label_separator": table.separator,
            "soft_labels": table.kind == SOFT or None,
            "extractor": config.extractor.name if refits and config.extractor else None,
            "text_towers": [each.record.name for each in config.sources] if refits else None,
        }
        settings = {
            name: value for name, value in remembered.items() if value is not None
        } | settings
    names = itertools.chain(["model"], (f"model{number}" for number in itertools.count(2)))
    output = values.model if refits else next(name for name in names if not os.path.exists(name))
    tables = [f"--table={name}" for name in [*fit.tables(values), values.output]]
    return [*tables, *itertools.starmap(_flag, settings.items()), f"--output={output}"]


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={','.join(value) if isinstance(value, list | tuple) else value}"
