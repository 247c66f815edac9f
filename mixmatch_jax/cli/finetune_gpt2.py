"""`mixmatch-jax finetune_gpt2`."""

from typing import Any

from mixmatch_jax.cli.runtime import RunFlags
from mixmatch_jax.latent.finetuning import TextConfig, finetune_gpt2


class Command(RunFlags):
    config_class = TextConfig

    def run(self) -> dict[str, Any] | None:
        return self.result_of(finetune_gpt2)
