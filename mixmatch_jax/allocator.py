"""Making the C allocator keep the memory that each step frees."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Call before JAX first computes. It affects the whole process, so only commands call it.

    XLA on a CPU allocates its scratch space anew for every step. By default glibc maps such large
    blocks straight from the kernel and returns them, so each step faults all its pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)  # the other arenas cannot hold blocks above 64 MB
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)
