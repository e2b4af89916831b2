"""Keeps compiled steps between launches, in a folder of bounded size."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 1 << 30
LEAST_FREE_BYTES = 256 << 20
# Its time says which entries have been checked.
STAMP = "checked"


def use_compilation_cache() -> None:
    """Unless the user has chosen a cache already, or this one has no room to be written."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "distjax"
    with contextlib.suppress(OSError):
        _tidy(folder)
        if shutil.disk_usage(folder).free >= LEAST_FREE_BYTES:
            compilation_cache.set_cache_dir(str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            compilation_cache.reset_cache()


def _tidy(folder: Path) -> None:
    """Deletes the least used entries beyond the limit, and those that a full disk cut short.

    JAX never replaces a broken entry, and its own limit reads the whole folder for each new one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stamp, started, entries = folder / STAMP, time.time(), {}
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    for path in folder.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # another launch is tidying too
            entries[path] = path.stat()
    room = MOST_BYTES
    for path, about in sorted(entries.items(), key=lambda entry: -entry[1].st_atime):
        room -= about.st_size
        if room < 0 or (about.st_mtime >= checked and not _is_whole(path)):
            path.unlink(missing_ok=True)
    stamp.touch()
    os.utime(stamp, (started - 1, started - 1))  # a file system's clock is coarse


def _is_whole(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # each compression library has an error of its own
        return False
