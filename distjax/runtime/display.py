"""A run's console output: a progress bar on a terminal, and plain lines elsewhere."""

import datetime
import math
import time
import warnings
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

PLAIN_LINE_SECONDS = 9.0


def count(number: float) -> str:
    """1500000 as `1.5M`."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.0f}"


def score(value: float) -> str:
    """One decimal, or three significant digits of a small score."""
    return f"{value:.1f}" if abs(value) >= 10 or value == round(value, 1) else f"{value:.3g}"


def gigabytes(size: float) -> str:
    """A number of bytes, in GB or MB."""
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{math.ceil(size / 1e6)} MB"


class Display:
    """One progress bar for each label. With several hosts, only the lead prints."""

    def __init__(self, quiet: bool = False, is_lead: bool = True) -> None:
        self._warns, self._warned = quiet and is_lead, set[str]()
        quiet = quiet or not is_lead
        self._console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            auto_refresh=False,
        )
        self._live = self._console.is_terminal and not quiet
        self._tasks: dict[str, TaskID] = {}
        self._next_line: dict[str, float] = {}

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bars.stop()

    def say(self, line: str) -> None:
        """Prints a line above the progress bars."""
        self._console.print(line, soft_wrap=True)

    def warn(self, line: str) -> None:
        """Prints a warning once; if the display is quiet, issues a Python warning instead."""
        if line not in self._warned:
            self._warned.add(line)
            self.say(line)
            if self._warns:
                warnings.warn(line, stacklevel=2)

    def progress(
        self, label: str, frames: int, total: int, rate: float, recent: float | None, phase: str
    ) -> None:
        """Shows how far a run is, its recent score, its frames/s, and `phase` or the time left."""
        left = datetime.timedelta(seconds=round(max(total - frames, 0) / rate))
        outlook = phase if phase and frames < total else f"{left} left"
        shown_score = "-" if recent is None else score(recent)
        status = (
            f"{count(frames)}/{count(total)} frames  score {shown_score}  "
            f"{rate:,.0f} frames/s  {outlook}"
        )
        if self._live:
            if label not in self._tasks:
                self._tasks[label] = self._bars.add_task(label, total=total, status=status)
            self._bars.update(self._tasks[label], completed=frames, status=status, refresh=True)
        elif time.monotonic() >= self._next_line.get(label, 0):
            self._next_line[label] = time.monotonic() + PLAIN_LINE_SECONDS
            self.say(f"{label}  {status}")
