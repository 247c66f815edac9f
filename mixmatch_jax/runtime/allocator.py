"""Requests to glibc's allocator. With another C library they do nothing."""

import ctypes
import os
import platform

_VARIABLE, _TUNABLE = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def request_huge_pages() -> bool:
    """Affects processes started from now on. Says whether that changed anything.

    XLA on a CPU maps its scratch space anew for every step, and faulting that in by 4 KB pages can
    take a third of the step. Keeping freed blocks with `mallopt` is as fast, but fragments.
    """
    tunables = os.environ.get(_VARIABLE, "")
    if platform.libc_ver()[0] != "glibc" or _TUNABLE in tunables:
        return False
    os.environ[_VARIABLE] = f"{_TUNABLE}=1:{tunables}".rstrip(":")
    return True


def release_free_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
