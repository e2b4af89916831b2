"""Whole games' unclipped scores."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from distjax.envs import VectorStep


class Episode(NamedTuple):
    """A finished game: where it was played, its score, its steps, and its last `info`'s numbers."""

    env: int
    score: float
    length: int
    info: dict[str, float]


class Scoreboard:
    """Adds up the games in progress. A lost life ends nothing."""

    def __init__(self, envs: int) -> None:
        self._scores, self._lengths = np.zeros(envs), np.zeros(envs, int)

    def add(self, step: VectorStep, final_infos: Mapping[int, dict[str, float]]) -> list[Episode]:
        """The games that end with this step."""
        self._scores += step.reward
        self._lengths += ~step.first
        finished = []
        for env in (step.terminated | step.truncated).nonzero()[0].tolist():
            score, length = float(self._scores[env]), int(self._lengths[env])
            finished.append(Episode(env, score, length, final_infos.get(env, {})))
            self._scores[env] = self._lengths[env] = 0
        return finished


def mean_by_name(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each number's mean over the rows that have it."""
    columns: dict[str, list[float]] = {}
    for name, value in (item for row in rows for item in row.items()):
        columns.setdefault(name, []).append(value)
    return {name: sum(column) / len(column) for name, column in columns.items()}
