"""Settings of the process that make training start and run faster."""

import ctypes
import platform

import jax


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


def compiler_options(device_platform: str) -> dict[str, str]:
    """What measurements favour on a CPU."""
    if device_platform != "cpu":
        return {}
    if jax.__version_info__ >= (0, 11):
        # Halves the temporaries, so that more of them stay in the cache.
        return {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    # Keeps convolutions from YNNPACK, which in these versions is slower than Eigen.
    fusions = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    return {"xla_cpu_experimental_ynn_fusion_type": fusions}
