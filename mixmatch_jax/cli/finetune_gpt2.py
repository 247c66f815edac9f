"""`mixmatch-jax finetune_gpt2`."""

from typing import Any

from absl import flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.cli.config_flag import given_config
from mixmatch_jax.latent.finetuning import TextConfig, finetune_gpt2


def define_flags(values: flags.FlagValues, argv: list[str]) -> list[str]:
    return runtime.define_run_flags(values, argv, TextConfig)


def run(values: flags.FlagValues) -> dict[str, Any] | None:
    runtime.start(values)
    return runtime.on_primary(finetune_gpt2(given_config(values), values.workdir))
