"""`mixmatch-jax study`."""

from absl import flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.cli.config_flag import given_config
from mixmatch_jax.study.config import StudyConfig
from mixmatch_jax.study.report import as_page
from mixmatch_jax.study.run import study


def define_flags(values: flags.FlagValues, argv: list[str]) -> list[str]:
    return runtime.define_run_flags(values, argv, StudyConfig)


def run(values: flags.FlagValues) -> None:
    runtime.start(values)
    results = study(given_config(values), values.workdir)
    if results and runtime.on_primary(results):
        print(as_page(results))
