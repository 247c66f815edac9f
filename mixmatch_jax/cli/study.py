"""`mixmatch-jax study`."""

from mixmatch_jax.cli.runtime import RunFlags
from mixmatch_jax.study.config import StudyConfig
from mixmatch_jax.study.report import as_page
from mixmatch_jax.study.run import study


class Command(RunFlags):
    config_class = StudyConfig

    def run(self) -> None:
        if results := self.result_of(study):
            print(as_page(results))
