"""JAX's persistent compilation cache, in a folder of bounded size."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

MAX_BYTES = 1 << 30
MIN_FREE_BYTES = 256 << 20
STAMP = "checked"  # entries older than this file are known to be undamaged


def use_compilation_cache() -> None:
    """Turns the cache on, unless the user has set one already or the disk is nearly full."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "distjax"
    with contextlib.suppress(OSError):
        _prune(folder)
        if shutil.disk_usage(folder).free >= MIN_FREE_BYTES:
            compilation_cache.set_cache_dir(str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            compilation_cache.reset_cache()


def _prune(folder: Path) -> None:
    """Deletes the least recently used entries beyond the limit, and truncated ones.

    JAX never replaces a broken entry, and its own limit reads the whole folder for each new one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stamp, started, entries = folder / STAMP, time.time(), {}
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    for path in folder.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # another launch is pruning too
            entries[path] = path.stat()
    room = MAX_BYTES
    for path, stat in sorted(entries.items(), key=lambda entry: -entry[1].st_atime):
        room -= stat.st_size
        if room < 0 or (stat.st_mtime >= checked and not _is_readable(path)):
            path.unlink(missing_ok=True)
    stamp.touch()
    os.utime(stamp, (started - 1, started - 1))  # a file system's clock is coarse


def _is_readable(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # each compression library has an error of its own
        return False
