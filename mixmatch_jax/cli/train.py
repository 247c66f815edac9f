"""`mixmatch-jax train`."""

from typing import Any

from absl import flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.cli.config_flag import given_config
from mixmatch_jax.config import TrainConfig
from mixmatch_jax.training.finetuning import train


def define_flags(values: flags.FlagValues, argv: list[str]) -> list[str]:
    return runtime.define_run_flags(values, argv, TrainConfig)


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    runtime.start(values)
    return runtime.on_primary(train(given_config(values), values.workdir))
