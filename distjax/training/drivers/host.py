"""Emulators and learner, overlapped, on one clock."""

from collections.abc import Sequence

import numpy as np

from distjax.config.settings import Config
from distjax.envs import Stream, VectorStep, env_seeds, open_stream
from distjax.experience.replay import Arrival
from distjax.runtime.engine import Engine


def open_training_stream(config: Config, seeds: Sequence[int], clock: int) -> Stream:
    """This host's environments for these runs. Each clock that a run starts at has new seeds."""
    count, devices = config.environment.count, config.devices
    share = count // devices.hosts
    mine = slice(devices.rank * share, (devices.rank + 1) * share)
    all_seeds = [one for seed in seeds for one in env_seeds(seed, "train", clock, count)[mine]]
    return open_stream(config.env, config.environment, all_seeds)


class Pipeline:
    """The clock counts vector steps, resets included, so all seeds and hosts stay in step."""

    def __init__(self, engine: Engine, stream: Stream, clock: int = 0) -> None:
        self.engine, self.stream, self.clock = engine, stream, clock
        self.schedule = engine.step.agent.schedule
        self._environment = engine.config.environment
        self._frames_per_step = engine.config.frames_per_step
        self._actions = np.zeros(stream.count, np.int32)
        self._step = stream.reset()

    @property
    def steps(self) -> int:
        return self.clock * self._environment.count

    @property
    def frames(self) -> int:
        return self.steps * self._frames_per_step

    @property
    def updates(self) -> int:
        return self.schedule.updates(self.steps)

    def arrival(self) -> Arrival:
        """The newest step as the replay takes it."""
        step = self._step
        reward = step.reward.clip(-1, 1) if self._environment.clip_rewards else step.reward
        terminal = step.terminated | step.life_lost
        return Arrival(step.frame, self._actions, reward, step.first, terminal)

    def advance(self) -> VectorStep:
        """One vector step, with the updates and the target copy that it makes due."""
        before, actions = self.steps, self.engine.act(self.arrival())
        self.clock += 1
        # These are queued before the actions are awaited, so the device never waits for the host.
        if due := self.schedule.updates(self.steps) - self.schedule.updates(before):
            self.engine.learn(due)
        if self.schedule.target_copies(self.steps) > self.schedule.target_copies(before):
            self.engine.sync_target()
        self._actions = self.engine.placement.download(actions)
        self.stream.send(self._actions)
        self._step = self.stream.recv()
        return self._step
