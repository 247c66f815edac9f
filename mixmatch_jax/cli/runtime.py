"""Flags and set-up that several commands share: a user's own code, clusters and run folders."""

import logging
import os
from collections.abc import Callable
from typing import Any, ClassVar

from absl import flags

from mixmatch_jax.cli.config_flag import define_config, given_config, run_file
from mixmatch_jax.cli.declaring import Flags
from mixmatch_jax.runtime import hosts
from mixmatch_jax.training.compilation import (
    cache_compilations,
    release_memory_after_compiling,
    reuse_cuda_graphs,
)


class CodeFlags(Flags):
    """For a command that may open a model with a user's own backbone.

    Attributes:
        code: a Python file of yours to run first. Needed only for a model with your own backbone,
            which the file registers.
    """

    code: str | None = None

    def start(self) -> None:
        """Call it before anything else uses JAX."""
        cache_compilations()
        if self.code:
            run_file(os.path.expanduser(self.code), "--code")


class HostFlags(CodeFlags):
    """For a command that can run on several hosts.

    Attributes:
        distributed: run as one of several hosts on a TPU slice or in a Slurm job, which JAX
            detects.
        coordinator: HOST:PORT of process 0, to run on several hosts without --distributed. It needs
            --num_processes and --process_id.
        num_processes: with --coordinator, the number of processes.
        process_id: with --coordinator, this process's number, from 0.
    """

    distributed: bool = False
    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None

    def start(self) -> None:
        release_memory_after_compiling()
        cluster = self.coordinator, self.num_processes, self.process_id
        if self.distributed or cluster != (None, None, None):
            hosts.join_cluster(*cluster)
            if not hosts.is_primary():
                logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
        else:
            reuse_cuda_graphs()
        super().start()


class RunFlags(HostFlags):
    """For a command that runs a --config, of the class `config_class`.

    Attributes:
        workdir: the folder for checkpoints and results. Run the same command again to resume.
    """

    config_class: ClassVar[type]
    workdir: str

    @classmethod
    def define(cls, values: flags.FlagValues, argv: list[str]) -> list[str]:
        return define_config(values, super().define(values, argv), cls.config_class)

    def result_of(self, function: Callable[[Any, str], Any]) -> dict[str, Any] | None:
        """Runs the config. Only the primary host gets the result, so that it is printed once."""
        self.start()
        result = function(given_config(self.values), self.workdir)
        return result if hosts.is_primary() else None
