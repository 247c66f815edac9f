"""Flags and set-up for the commands that compile models."""

import logging
from typing import Any

import jax
import platformdirs
from absl import flags

from mixmatch_jax.cli.config_flag import define_config, settle_overrides
from mixmatch_jax.training import hosts


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "distributed", False, "Join the other hosts of a TPU slice or Slurm job.", values
    )
    flags.DEFINE_string(
        "coordinator", None, "HOST:PORT of process 0, to form a cluster by hand.", values
    )
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many.", flag_values=values)
    flags.DEFINE_integer("process_id", None, "With --coordinator: this one.", flag_values=values)


def start(values: flags.FlagValues) -> None:
    if "config" in values:
        settle_overrides(values)
    cache_compilations()
    cluster = values.coordinator, values.num_processes, values.process_id
    if values.distributed or cluster != (None, None, None):
        hosts.join_cluster(*cluster)
        if not hosts.is_primary():
            logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)


def cache_compilations() -> None:
    # In the user's own cache folder, as whoever can write there can run code in this process.
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("mixmatch_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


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
