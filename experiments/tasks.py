"""Two small environments whose optimal actions are known."""

from typing import Any

import gymnasium as gym
import numpy as np

StepResult = tuple[int, float, bool, bool, dict[str, Any]]


class Chain(gym.Env):
    """Starts in state 0."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}


class NoisyChain(Chain):
    """Eight steps to the end. In each, one of three actions pays 0.25 more, under unit noise."""

    LENGTH = 8
    OPTIMAL = np.array([2, 0, 1, 1, 2, 0, 2, 1])
    GAP = 0.25
    observation_space = gym.spaces.Discrete(LENGTH)
    action_space = gym.spaces.Discrete(3)

    def step(self, action: int) -> StepResult:
        reward = self.GAP * (action == self.OPTIMAL[self.state]) + self.np_random.normal()
        self.state += 1
        return self.state % self.LENGTH, reward, self.state == self.LENGTH, False, {}


class Lock(Chain):
    """A combination lock: only twelve right actions in a row pay, and a wrong one ends the game."""

    LENGTH = 12
    OPTIMAL = np.array([1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 1, 0])
    observation_space = gym.spaces.Discrete(LENGTH)
    action_space = gym.spaces.Discrete(2)

    def step(self, action: int) -> StepResult:
        if action != self.OPTIMAL[self.state]:
            return self.state, 0.0, True, False, {}
        self.state += 1
        opened = self.state == self.LENGTH
        return self.state % self.LENGTH, float(opened), opened, False, {}


gym.register("NoisyChain-v0", NoisyChain)
gym.register("Lock-v0", Lock)
