"""Steps environments from Python, while the device learns."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from distjax.config.settings import Config
from distjax.envs import Stream, VectorStep, env_seeds, open_stream
from distjax.experience.replay import Arrival
from distjax.training.drivers.base import Driver
from distjax.training.evaluation.scoreboard import Episode, Scoreboard
from distjax.training.learner import Learner


def open_training_stream(config: Config, seeds: Sequence[int], clock: int) -> Stream:
    """This host's environments for these runs. Each clock that a run starts at has new seeds."""
    count, devices = config.environment.count, config.devices
    share = count // devices.hosts
    mine = slice(devices.rank * share, (devices.rank + 1) * share)
    all_seeds = [one for seed in seeds for one in env_seeds(seed, "train", clock, count)[mine]]
    return open_stream(config.env, config.environment, all_seeds)


def as_arrival(step: VectorStep, actions: np.ndarray, clip_rewards: bool) -> Arrival:
    """A step as the replay takes it."""
    reward = step.reward.clip(-1, 1) if clip_rewards else step.reward
    return Arrival(step.frame, actions, reward, step.first, step.terminated | step.life_lost)


class HostDriver(Driver):
    """After a `failure` each step only starts episodes, and so makes no transition.

    That way a host keeps in step with the others until all have agreed to save.
    """

    def __init__(self, learner: Learner, stream: Stream, clock: int = 0) -> None:
        super().__init__(learner, clock)
        self.stream, self._scoreboard = stream, Scoreboard(stream.count)
        self._clip_rewards = learner.config.environment.clip_rewards
        self.arrival = as_arrival(stream.reset(), np.zeros(stream.count, np.int32), False)
        self._waiting, self._gate = False, threading.Lock()

    def advance(self, until: float = math.inf) -> list[tuple[int, Episode]]:
        # The updates are queued before the actions are awaited, so the device is never idle.
        chosen = self.learner.act(self.arrival, meanwhile=self._tick_and_learn)
        actions = self.learner.placement.download(chosen)
        if self.failure is None and (step := self._play(actions)) is not None:
            self.arrival = as_arrival(step, actions, self._clip_rewards)
            return [(self.frames, x) for x in self._scoreboard.add(step, self.stream.final_infos)]
        self.arrival = self.arrival._replace(first=np.ones(self.stream.count, bool))
        return []

    def freeze(self) -> bool:
        self._gate.acquire()
        return self._waiting

    def _play(self, actions: np.ndarray) -> VectorStep | None:
        self._waiting = True
        try:
            self.stream.send(actions)
            return self.stream.recv()
        except (Exception, SystemExit) as error:
            self.failure = error
            return None
        finally:
            with self._gate:
                self._waiting = False
