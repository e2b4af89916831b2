"""Whole games' unclipped scores."""

from typing import NamedTuple

import numpy as np

from distjax.envs import VectorStep


class Episode(NamedTuple):
    """A finished game: where it was played, its score, and its length in steps."""

    env: int
    score: float
    length: int


class Scoreboard:
    """Adds up the games in progress. A lost life ends nothing."""

    def __init__(self, envs: int) -> None:
        self._scores, self._lengths = np.zeros(envs), np.zeros(envs, int)

    def add(self, step: VectorStep) -> list[Episode]:
        """The games that end with this step."""
        self._scores += step.reward
        self._lengths += ~step.first
        finished = []
        for env in (step.terminated | step.truncated).nonzero()[0].tolist():
            finished.append(Episode(env, float(self._scores[env]), int(self._lengths[env])))
            self._scores[env] = self._lengths[env] = 0
        return finished
