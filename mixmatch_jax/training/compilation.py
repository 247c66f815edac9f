"""Process-wide settings for compiling, which the commands make and a notebook may."""

import jax
import platformdirs

from mixmatch_jax.runtime.allocator import release_free_memory


def cache_compilations() -> None:
    """In the user's own cache folder, as whoever can write there can run code in this process.

    On several hosts, call it after joining the cluster.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and not _compiles_jointly():
        folder = platformdirs.user_cache_path("mixmatch_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _compiles_jointly() -> bool:
    """GPU processes share out autotuning, and wait for one another's parts.

    Only process 0 writes the cache. With a home folder of its own it alone would skip compiling.
    """
    several = jax.distributed.is_initialized() and jax.process_count() > 1
    return several and jax.default_backend() == "gpu"


def release_memory_after_compiling() -> None:
    """Compiling the full-size step frees about a gigabyte that the allocator would hold on to."""

    def release(event: str, duration_secs: float, **kwargs: str | int) -> None:
        if event.endswith("backend_compile_duration") and duration_secs > 1:
            release_free_memory()

    jax.monitoring.register_event_duration_secs_listener(release)
