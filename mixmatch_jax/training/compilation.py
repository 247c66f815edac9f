"""Process-wide settings for JAX's compiler. Commands apply those they need, as a notebook can."""

import os
from pathlib import Path

import jax

from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.allocator import release_free_memory
from mixmatch_jax.runtime.precision import on_gpu

_NVIDIA_DRIVER = Path("/dev/nvidiactl")
_MEMORY_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


def cache_compilations() -> None:
    """Turns on JAX's persistent compilation cache, unless a folder for it is set already.

    It goes in the user's own cache folder, since whoever can write to it can run code in this
    process. On several hosts, call this after joining the cluster.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and not _compiles_jointly():
        folder = folders.user_cache("compiled")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _compiles_jointly() -> bool:
    """Whether this is one of several GPU processes, for which a cache could cause a deadlock.

    They divide autotuning among themselves and wait for each other's results. Only process 0 writes
    the cache, so without a shared home folder it alone would skip compiling and never answer.
    """
    several = jax.distributed.is_initialized() and jax.process_count() > 1
    return several and on_gpu()


def reuse_cuda_graphs() -> None:
    """Fixes the address of each program's scratch memory on a GPU. Call it before JAX runs.

    XLA launches a step as one CUDA graph, and rewrites the graph whenever that memory moves, which
    can take longer than the step. This needs XLA's virtual-memory allocator, which is experimental
    and can deadlock GPUs that work together. So it is chosen only for one process with one GPU, and
    only if the user has not chosen one.
    """
    flag, flags = "--xla_gpu_command_buffer_update_mode", os.getenv("XLA_FLAGS", "")
    chosen = flag in flags or "XLA_PYTHON_CLIENT_ALLOCATOR" in os.environ
    alone = _has_one_gpu() and not jax.distributed.is_initialized()
    if alone and jax.__version_info__ >= (0, 11, 2) and not chosen:
        os.environ["XLA_FLAGS"] = f"{flags} {flag}=SKIP_TEMP".strip()
        os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "vmm"
        if not any(map(os.getenv, _MEMORY_FRACTIONS)):
            # It would stop at 75%, past which the usual allocator grows. CUDA needs the rest.
            os.environ[_MEMORY_FRACTIONS[0]] = "0.95"


def _has_one_gpu() -> bool:
    """Found without asking JAX, which would then start with the allocator that it has."""
    if not _NVIDIA_DRIVER.exists():
        return False
    if (visible := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        return visible not in ("", "-1") and "," not in visible
    return len(list(_NVIDIA_DRIVER.parent.glob("nvidia[0-9]*"))) == 1


def release_memory_after_compiling() -> None:
    """Returns freed memory to the system after each long compilation.

    After compiling the full-size step, the allocator would otherwise hold on to about a gigabyte.
    """

    def release(event: str, duration_secs: float, **kwargs: str | int) -> None:
        if event.endswith("backend_compile_duration") and duration_secs > 1:
            release_free_memory()

    jax.monitoring.register_event_duration_secs_listener(release)
