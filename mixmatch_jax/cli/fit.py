"""`mixmatch-jax fit`."""

import os

from absl import flags

from mixmatch_jax.cli import model_flags, table_flags
from mixmatch_jax.few_labels.fitting import PAGE, fit
from mixmatch_jax.training.compilation import cache_compilations


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    define_table_flags(values)
    flags.DEFINE_string(
        "output",
        None,
        "The model's folder. An earlier fit there is replaced.",
        values,
        required=True,
    )
    flags.DEFINE_string(
        "classes", None, "A file with a class name per line, for those without a label yet.", values
    )
    flags.DEFINE_bool("use_unlabeled", True, "Learn from the unlabelled rows too.", values)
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
    values["cache"].help += " Unset, your cache folder, which keeps up to 5 GiB."
    flags.DEFINE_integer("seed", 0, "For the random choices.", lower_bound=0, flag_values=values)


def tables(values: flags.FlagValues) -> list[str]:
    """Commas separate tables too, unless they are part of a file's name."""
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
