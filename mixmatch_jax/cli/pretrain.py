"""`mixmatch-jax pretrain`."""

from typing import Any

from absl import flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.cli.config_flag import given_config
from mixmatch_jax.config import PretrainConfig
from mixmatch_jax.pretraining.run import pretrain


def define_flags(values: flags.FlagValues, argv: list[str]) -> list[str]:
    return runtime.define_run_flags(values, argv, PretrainConfig)


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    runtime.start(values)
    return runtime.on_primary(pretrain(given_config(values), values.workdir))
