"""`mixmatch-jax fit`."""

import os

from absl import flags

from mixmatch_jax.cli import model_flags, table_flags
from mixmatch_jax.few_labels.session import PAGE, fit
from mixmatch_jax.training.compilation import cache_compilations


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    define_table_flags(values)
    flags.DEFINE_string(
        "output",
        None,
        "The folder to save the model in. A model that `fit` saved there earlier is replaced.",
        values,
        required=True,
    )
    flags.DEFINE_string(
        "classes",
        None,
        "A text file with one class name on each line. Give it when some classes have no labelled "
        "row yet, so that the model can learn them from their names.",
        values,
    )
    flags.DEFINE_bool(
        "use_unlabeled", True, "Whether to learn from the rows that have no label.", values
    )
    model_flags.define_flags(values, model=False, towers=True)


def define_table_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "table",
        None,
        "A table of sentences, pictures and some labels. Repeat the flag to add labels from "
        "further tables, such as those that `suggest` wrote; they are matched by id.",
        flag_values=values,
        required=True,
    )
    table_flags.define_flags(values, "sentence", "id", "label", "group", "split", features=False)
    flags.DEFINE_integer("seed", 0, "The random seed.", lower_bound=0, flag_values=values)


def tables(values: flags.FlagValues) -> list[str]:
    """The files that --table names. A comma separates two, unless it is part of a file's name."""
    return [
        name
        for value in values.table
        for name in ([value] if os.path.exists(os.path.expanduser(value)) else value.split(","))
    ]


def run(values: flags.FlagValues) -> None:
    cache_compilations()
    model = fit(
        tables(values),
        values.output,
        classes=values.classes,
        extractor=values.extractor,
        text_towers=values.text_towers,
        use_unlabeled=values.use_unlabeled,
        precision=values.precision,
        seed=values.seed,
        **table_flags.settings(values),
    )
    print(f"{model.summary}\nThe model is in {values.output}; see {PAGE} there for the details.")
