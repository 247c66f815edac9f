"""`mixmatch-jax pretrain`."""

from typing import Any

from mixmatch_jax.cli.runtime import RunFlags
from mixmatch_jax.config import PretrainConfig
from mixmatch_jax.pretraining.run import pretrain


class Command(RunFlags):
    config_class = PretrainConfig

    def run(self) -> dict[str, Any] | None:
        return self.result_of(pretrain)
