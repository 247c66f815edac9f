"""`mixmatch-jax evaluate`."""

from typing import Any

from absl import flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.config import PRECISIONS
from mixmatch_jax.inference.evaluation import evaluate


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_string(
        "model", None, "A run's folder or a converted model.", values, required=True
    )
    flags.DEFINE_string("data", None, "A prepared store. Unset, the generated pairs.", values)
    flags.DEFINE_string("split", "dev", "The split to predict.", values)
    flags.DEFINE_string("output", None, "Where to write the official CSV of predictions.", values)
    flags.DEFINE_string("mistakes", None, "Where to write an HTML page of the mistakes.", values)
    flags.DEFINE_list("subsets", [], "Annotation files to score too, as balanced_dev.json.", values)
    flags.DEFINE_string("phenomena", None, "NLVR2's annotated_dev_examples.txt.", values)
    flags.DEFINE_enum("precision", "auto", PRECISIONS, "Of the arithmetic.", values)
    flags.DEFINE_integer(
        "max_tokens",
        None,
        "Where to cut sentences. Unset, as in training.",
        lower_bound=3,
        flag_values=values,
    )
    runtime.define_flags(values)


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    runtime.start(values)
    scores = evaluate(
        values.model,
        values.data,
        values.split,
        output=values.output,
        mistakes=values.mistakes,
        subsets=values.subsets,
        phenomena=values.phenomena,
        precision=values.precision,
        max_tokens=values.max_tokens,
    )
    return runtime.on_primary(scores)
