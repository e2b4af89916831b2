"""Settings of the process that make training start and run faster."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. Otherwise each update's temporaries are fresh pages.

    Only the main arena can hold them, so this works fully only before JAX starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold, most_arenas = -1, -2, -3, -8
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(most_arenas, 1)
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(top_pad, 64 << 20)
