"""Stops a run on a signal, or when it makes no progress."""

import contextlib
import faulthandler
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self

from distjax.config.errors import RunError

STALLED_EXIT_CODE = 3
FINAL_SAVE_SECONDS = 300
_STDERR = 2


class Interrupted(RunError):
    """A signal stopped the run, which was saved first."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class Guard:
    """Records SIGTERM and Ctrl-C for the loop, and exits if a thread stops calling `heartbeat`."""

    def __init__(self, stall_seconds: float | None = None) -> None:
        self.signal = 0
        self.another_failed = False  # whether a run on another device of this process has failed
        self._stall_seconds = stall_seconds or math.inf
        self._on_stall: dict[int, Callable[[], None]] = {}
        self._idle_seconds: dict[int, int] = {}
        self._done = threading.Event()
        self._handlers: dict[signal.Signals, Any] = {}
        self._watchdog = threading.Thread(target=self._watch, daemon=True)

    @property
    def stop(self) -> int:
        """The signal that the loops should stop for, or 0."""
        return self.signal or (signal.SIGTERM if self.another_failed else 0)

    def heartbeat(self) -> None:
        """Reports that this thread has made progress."""
        self._idle_seconds[threading.get_ident()] = 0

    def unwatch(self) -> None:
        """Stops watching this thread until its next `heartbeat`."""
        self._idle_seconds.pop(threading.get_ident(), None)

    @contextlib.contextmanager
    def on_stall(self, act: Callable[[], None]) -> Iterator[None]:
        """If this thread stalls in the block, `act` runs in another before the process exits."""
        self._on_stall[threading.get_ident()] = act
        try:
            yield
        finally:
            del self._on_stall[threading.get_ident()]

    def catch_signals(self) -> None:
        """Starts recording signals, so that the run can save. A second Ctrl-C stops at once."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._handlers.setdefault(number, signal.signal(number, self._on_signal))

    def __enter__(self) -> Self:
        self.heartbeat()
        self._watchdog.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._watchdog.join()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def _watch(self) -> None:
        # Counting ticks, not clock time, keeps a laptop's sleep from looking like a stall.
        while not self._done.wait(1):
            for thread, idle in list(self._idle_seconds.items()):
                if idle >= self._stall_seconds and not _is_in_debugger(thread):
                    self._give_up(thread, idle)
                if thread in self._idle_seconds:
                    self._idle_seconds[thread] += 1

    def _give_up(self, thread: int, seconds: int) -> None:
        print(
            f"distjax: no progress for {seconds} s, so giving up; the same command resumes from "
            "the last checkpoint. It was stuck here:",
            file=sys.stderr,
            flush=True,
        )
        faulthandler.dump_traceback(_STDERR)
        final_save = threading.Thread(target=self._on_stall.get(thread), daemon=True)
        final_save.start()
        final_save.join(FINAL_SAVE_SECONDS)
        os._exit(STALLED_EXIT_CODE)


def _is_in_debugger(thread: int) -> bool:
    newest = sys._current_frames().get(thread)
    stack = traceback.walk_stack(newest) if newest else ()
    return any(frame.f_globals.get("__name__") in ("bdb", "pdb") for frame, _ in stack)
