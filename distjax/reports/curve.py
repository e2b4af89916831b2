"""One run's evaluations, wherever they came from."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from distjax.config.games import ATARI_57

ATARI = "Atari"
# Other people's logs have their evaluations a little before or after a round number.
SLACK = 0.01

Axis = Literal["frames", "hours"]
Key = TypeVar("Key", bound=Hashable)


class Series(NamedTuple):
    """Values through a run, in order. A CSV file has no hours."""

    frames: np.ndarray
    hours: np.ndarray | None
    values: np.ndarray

    def until(self, frames: float) -> "Series":
        keep = self.frames <= frames
        hours = None if self.hours is None else self.hours[keep]
        return Series(self.frames[keep], hours, self.values[keep])


@dataclass(frozen=True, eq=False)
class Curve:
    """One agent on one game with one seed.

    Attributes:
        source: The folder or the file.
        settings: All that is known to bear on the scores.
        metrics: Those of training that are drawn, by name.
        fingerprints: Of the environment and the user's parts, by setting, where they are known.
    """

    agent: str
    game: str
    seed: str
    source: str
    scores: Series
    settings: Mapping[str, Any]
    finished: bool = True
    metrics: Mapping[str, Series] = field(default_factory=dict)
    fingerprints: Mapping[str, str] = field(default_factory=dict)

    @property
    def end(self) -> float:
        """Frames at the last evaluation."""
        return float(self.scores.frames.max(initial=0))

    @property
    def protocol(self) -> str | None:
        return self.settings.get("protocol")

    @property
    def is_from_csv(self) -> bool:
        return "recipe" not in self.settings

    @property
    def family(self) -> str:
        """An agent has one set of settings and one budget on all of Atari, and others elsewhere."""
        return ATARI if self.game in ATARI_57 else self.game

    def until(self, budget: float) -> "Curve":
        """Up to the evaluation that is at `budget`, give or take 1%, or else the last before it."""
        nearest = min(self.scores.frames, key=lambda at: abs(at - budget), default=budget)
        frames = nearest if abs(nearest - budget) <= SLACK * budget else budget
        metrics = {name: series.until(frames) for name, series in self.metrics.items()}
        return replace(self, scores=self.scores.until(frames), metrics=metrics)

    def __str__(self) -> str:
        return f"{self.agent} on {self.game} seed {self.seed}"


def grouped(curves: Iterable[Curve], key: Callable[[Curve], Key]) -> dict[Key, list[Curve]]:
    """In the order in which the keys first come."""
    groups = defaultdict(list)
    for curve in curves:
        groups[key(curve)].append(curve)
    return dict(groups)


def aligned(
    series: list[Series], axis: Axis, points: int = 200
) -> tuple[np.ndarray, np.ndarray] | None:
    """The places `[T]` that all the series span, and their values there, `[T, len(series)]`."""
    places = [getattr(one, axis) for one in series]
    if any(x is None or not len(x) for x in places):
        return None
    last = min(x[-1] for x in places)
    grid = np.unique(np.concatenate(places))
    grid = grid[(max(x[0] for x in places) <= grid) & (grid <= last)]
    if not len(grid):
        return None
    if len(grid) > points:
        grid = np.linspace(grid[0], last, points)
    values = [np.interp(grid, x, one.values) for x, one in zip(places, series, strict=True)]
    return grid, np.stack(values, axis=-1)


def plain_name(text: str) -> str:
    """A user's label on one line, with nothing that would steer a terminal."""
    text = unicodedata.normalize("NFC", text)
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a, b, c and 54 more`."""
    names = list(dict.fromkeys(map(str, items)))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
