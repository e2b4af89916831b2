"""What ends a run from outside: a signal, or a lack of progress."""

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
SECONDS_FOR_A_LAST_SAVE = 300
_STDERR = 2


class Interrupted(RunError):
    """A signal stopped the run, which was saved first."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class Guard:
    """Notes SIGTERM and Ctrl-C for the loop to act on, and ends a process whose `beat` stops."""

    def __init__(self, stall_seconds: float | None = None) -> None:
        self.signal = 0
        self.another_failed = False  # the run on another device
        self._stall_seconds = stall_seconds or math.inf
        self._last_acts: dict[int, Callable[[], None]] = {}
        self._quiet_seconds: dict[int, int] = {}
        self._done = threading.Event()
        self._handlers: dict[signal.Signals, Any] = {}
        self._watchdog = threading.Thread(target=self._watch, daemon=True)

    @property
    def stop(self) -> int:
        """The signal that the loops should stop for, or 0."""
        return self.signal or (signal.SIGTERM if self.another_failed else 0)

    def beat(self) -> None:
        """Says that this thread's work has moved on."""
        self._quiet_seconds[threading.get_ident()] = 0

    def rest(self) -> None:
        """Says that this thread has no more work to be watched."""
        self._quiet_seconds.pop(threading.get_ident(), None)

    @contextlib.contextmanager
    def before_giving_up(self, act: Callable[[], None]) -> Iterator[None]:
        """If this thread stalls in the block, another calls `act` before the process ends."""
        self._last_acts[threading.get_ident()] = act
        try:
            yield
        finally:
            del self._last_acts[threading.get_ident()]

    def catch_signals(self) -> None:
        """From now on, when there is something to save. A second Ctrl-C still stops at once."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._handlers.setdefault(number, signal.signal(number, self._note))

    def __enter__(self) -> Self:
        self.beat()
        self._watchdog.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._watchdog.join()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def _watch(self) -> None:
        # Ticks are counted, not the time: a laptop that slept has not stalled.
        while not self._done.wait(1):
            for thread, quiet in list(self._quiet_seconds.items()):
                if quiet >= self._stall_seconds and not _is_in_debugger(thread):
                    self._give_up(thread, quiet)
                if thread in self._quiet_seconds:
                    self._quiet_seconds[thread] += 1

    def _give_up(self, thread: int, seconds: int) -> None:
        print(
            f"distjax: no progress for {seconds} s, so giving up; the same command resumes from "
            "the last checkpoint. It was stuck here:",
            file=sys.stderr,
            flush=True,
        )
        faulthandler.dump_traceback(_STDERR)
        last_act = threading.Thread(target=self._last_acts.get(thread), daemon=True)
        last_act.start()
        last_act.join(SECONDS_FOR_A_LAST_SAVE)
        os._exit(STALLED_EXIT_CODE)


def _is_in_debugger(thread: int) -> bool:
    newest = sys._current_frames().get(thread)
    stack = traceback.walk_stack(newest) if newest else ()
    return any(frame.f_globals.get("__name__") in ("bdb", "pdb") for frame, _ in stack)
