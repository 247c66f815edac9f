"""Flags and set-up that several commands share: a user's own code, clusters and run folders."""

import logging
import os
from typing import Any

from absl import flags

from mixmatch_jax.cli.config_flag import define_config, run_file
from mixmatch_jax.runtime import hosts
from mixmatch_jax.training.compilation import (
    cache_compilations,
    release_memory_after_compiling,
    reuse_cuda_graphs,
)


def define_code_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "code",
        None,
        "A Python file of yours to run first. Needed only for a model with your own backbone, "
        "which the file registers.",
        values,
    )


def run_code(values: flags.FlagValues) -> None:
    if values.code:
        run_file(os.path.expanduser(values.code), "--code")


def define_flags(values: flags.FlagValues) -> None:
    define_code_flag(values)
    flags.DEFINE_bool(
        "distributed",
        False,
        "Run as one of several hosts on a TPU slice or in a Slurm job, which JAX detects.",
        values,
    )
    flags.DEFINE_string(
        "coordinator",
        None,
        "HOST:PORT of process 0, to run on several hosts without --distributed. It needs "
        "--num_processes and --process_id.",
        values,
    )
    flags.DEFINE_integer(
        "num_processes", None, "With --coordinator, the number of processes.", flag_values=values
    )
    flags.DEFINE_integer(
        "process_id", None, "With --coordinator, this process's number, from 0.", flag_values=values
    )


def start(values: flags.FlagValues) -> None:
    """Acts on the flags of `define_flags`. Call it before anything else uses JAX."""
    release_memory_after_compiling()
    cluster = values.coordinator, values.num_processes, values.process_id
    if values.distributed or cluster != (None, None, None):
        hosts.join_cluster(*cluster)
        if not hosts.is_primary():
            logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    else:
        reuse_cuda_graphs()
    cache_compilations()
    run_code(values)


def define_run_flags(values: flags.FlagValues, argv: list[str], kind: type) -> list[str]:
    """Defines the flags of a command that runs a config of class `kind` in a --workdir."""
    define_flags(values)
    flags.DEFINE_string(
        "workdir",
        None,
        "The folder for checkpoints and results. Run the same command again to resume.",
        values,
        required=True,
    )
    return define_config(values, argv, kind)


def on_primary(result: dict[str, Any]) -> dict[str, Any] | None:
    """The result on the primary host and None on the others, so that it is printed once."""
    return result if hosts.is_primary() else None
