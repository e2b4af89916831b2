"""Settings of the process that make training start and run faster."""

import ctypes
import os
import platform
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def use_compilation_cache() -> None:
    """Keeps compiled steps between launches, unless the user has chosen a cache already."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    compilation_cache.set_cache_dir(str(caches / "distjax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. Otherwise each update's temporaries are fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(top_pad, 64 << 20)


def compiler_options(device_platform: str) -> dict[str, str]:
    """JAX 0.10 sends a CPU's convolutions to YNNPACK, which there is slower than Eigen."""
    if device_platform != "cpu" or jax.__version_info__ >= (0, 11):
        return {}
    fusions = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    return {"xla_cpu_experimental_ynn_fusion_type": fusions}
