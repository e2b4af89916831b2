"""Learns from a data set. Steps are counted as if they were played, and none is."""

import math

import numpy as np

from distjax.runtime.checkpoint import Heartbeat, write_frames
from distjax.training.drivers.base import Driver
from distjax.training.evaluation.scoreboard import Episode
from distjax.training.learner import Learner
from distjax.training.steps.base import LoopStep


def load_dataset(learner: Learner, heartbeat: Heartbeat) -> None:
    """Fills the replay of each of a started learner's runs with its data set."""
    assert learner.dataset is not None

    def write(start: int, frames: np.ndarray) -> None:
        for member in range(learner.members):
            write_frames(learner, member, start, frames)
        heartbeat()

    steps = learner.dataset.read(write)
    if learner.config.environment.clip_rewards:
        steps = steps._replace(rewards=steps.rewards.clip(-1, 1))
    empty_rows = (0, learner.step.replay.rows - learner.dataset.rows), (0, 0)
    copies = (*learner.placement.runs, 1, 1)
    learner.run(LoopStep.fill, *(np.tile(np.pad(x, empty_rows), copies) for x in steps))


class OfflineDriver(Driver):
    """It waits for each step's predecessor, or the host would queue work without end."""

    def advance(self, until: float = math.inf) -> list[tuple[int, Episode]]:
        earlier = self.learner.run(LoopStep.tick)
        self._tick_and_learn()
        earlier.block_until_ready()
        return []
