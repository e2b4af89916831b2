"""Tunes the C library's memory allocator for training."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Makes glibc reuse large freed blocks, or each update would page-fault its temporaries in.

    Only the main arena can hold them, so this works fully only before JAX starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold, arena_max = -1, -2, -3, -8
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(arena_max, 1)
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(top_pad, 64 << 20)
