"""One run's evaluations, wherever they came from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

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
    """

    agent: str
    game: str
    seed: str
    source: str
    scores: Series
    settings: Mapping[str, Any]
    finished: bool = True
    metrics: Mapping[str, Series] = field(default_factory=dict)

    @property
    def end(self) -> float:
        """Frames at the last evaluation."""
        return float(self.scores.frames.max(initial=0))

    @property
    def protocol(self) -> str | None:
        return self.settings.get("protocol")

    def until(self, frames: float) -> "Curve":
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
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a, b, c and 54 more`."""
    names = list(dict.fromkeys(map(str, items)))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
