"""`mixmatch-jax train`."""

from typing import Any

from mixmatch_jax.cli.runtime import RunFlags
from mixmatch_jax.config import TrainConfig
from mixmatch_jax.training.finetuning import train


class Command(RunFlags):
    config_class = TrainConfig

    def run(self) -> dict[str, Any] | None:
        return self.result_of(train)
