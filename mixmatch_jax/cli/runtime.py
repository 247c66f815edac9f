"""Flags and set-up for the commands that compile models."""

import logging
import os
from typing import Any

from absl import flags

from mixmatch_jax.cli.config_flag import define_config, run_file
from mixmatch_jax.runtime import hosts
from mixmatch_jax.training.compilation import cache_compilations, release_memory_after_compiling


def define_code_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "code", None, "A Python file of yours to run first, which registers a backbone.", values
    )


def run_code(values: flags.FlagValues) -> None:
    if values.code:
        run_file(os.path.expanduser(values.code), "--code")


def define_flags(values: flags.FlagValues) -> None:
    define_code_flag(values)
    flags.DEFINE_bool(
        "distributed", False, "Join the other hosts of a TPU slice or Slurm job.", values
    )
    flags.DEFINE_string(
        "coordinator", None, "HOST:PORT of process 0, to form a cluster by hand.", values
    )
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many.", flag_values=values)
    flags.DEFINE_integer("process_id", None, "With --coordinator: this one.", flag_values=values)


def start(values: flags.FlagValues) -> None:
    release_memory_after_compiling()
    cluster = values.coordinator, values.num_processes, values.process_id
    if values.distributed or cluster != (None, None, None):
        hosts.join_cluster(*cluster)
        if not hosts.is_primary():
            logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    cache_compilations()
    run_code(values)


def define_run_flags(values: flags.FlagValues, argv: list[str], kind: type) -> list[str]:
    """The flags of a command that carries out a config in a folder."""
    define_flags(values)
    flags.DEFINE_string(
        "workdir", None, "The run's folder. The same command resumes in it.", values, required=True
    )
    return define_config(values, argv, kind)


def on_primary(result: dict[str, Any]) -> dict[str, Any] | None:
    """Only one host prints the result."""
    return result if hosts.is_primary() else None
