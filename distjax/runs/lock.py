"""A lock that lets one process at a time write to a folder."""

import contextlib
import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from distjax.config.errors import ConfigError

LOCK = ".lock"
# Some cluster file systems have no flock. There the lock is a lease: a file that its holder
# keeps touching, and that expires when it stops.
LEASE, LEASE_SECONDS = ".lock-lease", 60.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_TRIES, _SECONDS_BETWEEN_TRIES = 10, 0.05


@contextlib.contextmanager
def lock(folder: Path, holder: str = "another process is training") -> Iterator[None]:
    """Locks the folder for this block. The lock is released even if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK).open("ab") as file:
        for _ in range(_TRIES):  # `is_locked` holds it for an instant
            if (taken := _flock(file.fileno(), fcntl.LOCK_EX)) is not False:
                break
            time.sleep(_SECONDS_BETWEEN_TRIES)
        else:
            raise ConfigError(f"{holder} in {folder}: it holds {folder / LOCK}")
        with contextlib.nullcontext() if taken else _lease(folder / LEASE, holder):
            yield


def is_locked(folder: Path) -> bool:
    """Whether a process holds the folder. Writes nothing, so it works on a read-only mount."""
    if not (folder / LOCK).exists():
        return False
    with (folder / LOCK).open("rb") as file:
        return _flock(file.fileno(), fcntl.LOCK_SH) is False or _is_fresh(folder / LEASE)


def _flock(descriptor: int, kind: int) -> bool | None:
    """Whether the lock was taken; None if the file system has no such locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return None
        raise
    return True


def _is_fresh(lease: Path) -> bool:
    try:
        return time.time() - lease.stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _lease(path: Path, holder: str) -> Iterator[None]:
    if path.exists() and not _is_fresh(path):
        path.unlink(missing_ok=True)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise ConfigError(
            f"{holder} in {path.parent}: it holds {path}, which lapses {LEASE_SECONDS:.0f} s "
            "after that process dies"
        ) from None
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 10):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        path.unlink(missing_ok=True)
