"""One run's evaluations, wherever they came from."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from distjax.config.games import ATARI_57, find_game

ATARI = "Atari"
# An evaluation within this share of a budget counts as at it: logs rarely hit a round number.
TOLERANCE = 0.01

Axis = Literal["frames", "hours"]
Key = TypeVar("Key", bound=Hashable)


class Series(NamedTuple):
    """Values logged during a run, in order. `hours` is None if the source has no clock."""

    frames: np.ndarray
    hours: np.ndarray | None
    values: np.ndarray

    def has(self, axis: Axis) -> bool:
        return len(self.values) > 0 and getattr(self, axis) is not None

    def until(self, frames: float) -> "Series":
        keep = self.frames <= frames
        hours = None if self.hours is None else self.hours[keep]
        return Series(self.frames[keep], hours, self.values[keep])


@dataclass(frozen=True, eq=False)
class Curve:
    """One agent on one game with one seed.

    Attributes:
        source: The folder or the file that it was read from.
        settings: Every known setting that can affect the scores.
        metrics: The training metrics that figures show, by name.
        fingerprints: Hashes of the code of the environment and the user's parts, by setting.
        module: The module that registers the environment, if its name was `module:Name-v0`.
        unlogged_frames: How far the run may have gone past `end`, in episodes that never ended.
    """

    agent: str
    game: str
    seed: str
    source: str
    scores: Series
    settings: dict[str, Any]
    origin: Literal["distjax", "CSV", "SB3"] = "distjax"
    finished: bool = True
    metrics: Mapping[str, Series] = field(default_factory=dict)
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    module: str = ""
    unlogged_frames: float = 0

    @property
    def end(self) -> float:
        """Frames at the last evaluation."""
        return float(self.scores.frames.max(initial=0))

    @property
    def protocol(self) -> str | None:
        return self.settings.get("protocol")

    @property
    def suite(self) -> str:
        """What shares one budget and one set of settings: all of Atari, or one other game."""
        return ATARI if self.game in ATARI_57 else self.game

    def reaches(self, budget: float) -> bool:
        return self.end + self.unlogged_frames >= (1 - TOLERANCE) * budget

    def until(self, budget: float) -> "Curve":
        """The run up to its evaluation within 1% of `budget`, or else the last one before."""
        nearest = min(self.scores.frames, key=lambda at: abs(at - budget), default=budget)
        frames = nearest if abs(nearest - budget) <= TOLERANCE * budget else budget
        metrics = {name: series.until(frames) for name, series in self.metrics.items()}
        return replace(self, scores=self.scores.until(frames), metrics=metrics)

    def __str__(self) -> str:
        return f"{self.agent} on {self.game} seed {self.seed}"


def split_environment(name: str) -> tuple[str, str]:
    """The module, if any, and the name in a report: `mine:Maze-v0` and `Maze-v0` are the same."""
    if atari := find_game(name):
        return "", atari[0]
    match = re.fullmatch(r"([\w.]+):(.+-v\d+)", name)
    return (match[1], match[2]) if match else ("", name)


def frame_unit(curves: Iterable[Curve]) -> str:
    """What the frames of these runs are called. Outside Atari a frame is a step."""
    return "frames" if any(curve.suite == ATARI for curve in curves) else "steps"


def grouped(curves: Iterable[Curve], key: Callable[[Curve], Key]) -> dict[Key, list[Curve]]:
    """The curves by key, with the keys in order of first appearance."""
    groups = defaultdict(list)
    for curve in curves:
        groups[key(curve)].append(curve)
    return dict(groups)


def aligned(
    series: list[Series], axis: Axis, points: int = 200
) -> tuple[np.ndarray, np.ndarray] | None:
    """T times that all the series cover, and their interpolated values `[T, len(series)]`."""
    if not all(one.has(axis) for one in series):
        return None
    times = [getattr(one, axis) for one in series]
    start, end = max(x[0] for x in times), min(x[-1] for x in times)
    if start > end:
        return None
    grid = np.unique(np.concatenate(times).clip(start, end))
    if len(grid) > points:
        grid = np.linspace(start, end, points)
    values = [np.interp(grid, x, one.values) for x, one in zip(times, series, strict=True)]
    return grid, np.stack(values, axis=-1)


def plain_name(text: str) -> str:
    """A user's label on one line, without control characters."""
    text = unicodedata.normalize("NFC", text)
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
