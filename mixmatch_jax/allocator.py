"""Making the C allocator use huge pages.

XLA on a CPU maps its scratch space anew for every step, and faulting that in by 4 KB pages can take
a third of the step. Keeping freed blocks with `mallopt` is as fast, but fragments by gigabytes.
"""

import os
import platform

_VARIABLE, _TUNABLE = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def request_huge_pages() -> bool:
    """Affects processes started from now on. Says whether that changed anything."""
    tunables = os.environ.get(_VARIABLE, "")
    if platform.libc_ver()[0] != "glibc" or _TUNABLE in tunables:
        return False
    os.environ[_VARIABLE] = f"{_TUNABLE}=1:{tunables}".rstrip(":")
    return True
