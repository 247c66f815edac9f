"""Process-wide settings for compiling, which the commands make and a notebook may."""

import jax
import platformdirs

from mixmatch_jax.runtime.allocator import release_free_memory


def cache_compilations() -> None:
    """In the user's own cache folder, as whoever can write there can run code in this process."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("mixmatch_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def release_memory_after_compiling() -> None:
    """Compiling the full-size step frees about a gigabyte that the allocator would hold on to."""

    def release(event: str, duration_secs: float, **kwargs: str | int) -> None:
        if event.endswith("backend_compile_duration") and duration_secs > 1:
            release_free_memory()

    jax.monitoring.register_event_duration_secs_listener(release)
