"""Environments as users bring them. In most, naming the cue pays 1, so the best score is 10."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Signal(gym.Env):
    """`unit` multiplies the rewards; `gain` and `offset` move the observations."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, unit=1.0, gain=1.0, offset=0.0, seconds=0.0):
        self.unit, self.gain, self.offset, self.seconds = unit, gain, offset, seconds

    def observe(self):
        return self.gain * np.append(np.eye(3)[self.cue], self.np_random.normal()) + self.offset

    def info(self):
        return {}

    def is_right(self, action):
        return action == self.cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.hits, self.cue = 0, 0, int(self.np_random.integers(3))
        return self.observe(), self.info()

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        hit = bool(self.is_right(action))
        self.time, self.hits, self.cue = (
            self.time + 1,
            self.hits + hit,
            int(self.np_random.integers(3)),
        )
        return self.observe(), self.unit * hit, self.time == 10, False, self.info()


class Reporting(Signal):
    def info(self):
        return {
            "hits": np.int64(self.hits),
            "won": self.hits > 5,
            "by": {"pid": os.getpid()},
            "x": "y",
        }


class Breaking(Signal):
    def step(self, action):
        if self.time == 5:
            raise KeyError("the sixth step")
        return super().step(action)


class Strict(Signal):
    """The action after the cue's is illegal."""

    def legal(self):
        return np.arange(3) != (self.cue + 1) % 3

    def is_right(self, action):
        assert self.legal()[action], "an illegal action"
        return action == self.cue


class MaskInInfo(Strict):
    def info(self):
        return {"action_mask": np.int8(self.legal() * (self.time < 10))}


class MaskByMethod(Strict):
    def action_masks(self):
        return self.legal().tolist()


class MaskInObservation(Strict):
    observation_space = spaces.Dict(cue=Signal.observation_space, action_mask=spaces.MultiBinary(3))

    def observe(self):
        return {"cue": super().observe(), "action_mask": np.int8(self.legal())}


class Camera(Signal):
    """The left picture and the dial each name one dimension of the action. The right is noise."""

    observation_space = spaces.Dict(
        left=spaces.Box(0, 255, (5, 5), np.uint8),
        right=spaces.Box(0, 1, (6, 6, 2)),
        dial=spaces.Discrete(2),
        mission=spaces.Text(9),
    )
    action_space = spaces.MultiDiscrete([3, 2], start=[0, 5])

    def observe(self):
        self.dial, left = int(self.np_random.integers(2)), np.zeros((5, 5), np.uint8)
        left[self.cue] = 9
        right = self.np_random.random((6, 6, 2), np.float32)
        return {"left": left, "right": right, "dial": self.dial, "mission": "look"}

    def is_right(self, action):
        assert action in self.action_space
        return action.tolist() == [self.cue, 5 + self.dial]


class Delayed(Signal):
    """Pays for naming the cue before this one, which a single frame does not show."""

    def reset(self, **options):
        result = super().reset(**options)
        self.earlier = self.cue
        return result

    def is_right(self, action):
        hit, self.earlier = action == self.earlier, self.cue
        return hit


class Casino(gym.Env):
    """In each round, action 0 passes and action 1 gambles. The observation is only the round."""

    ROUNDS, SURE, WIN, LOSS, CHANCE = 5, 0.0, 8.0, -4.0, 0.6
    observation_space = spaces.Discrete(ROUNDS + 1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return 0, {}

    def step(self, action):
        self.round += 1
        gamble = self.WIN if self.np_random.random() < self.CHANCE else self.LOSS
        return self.round, gamble if action else self.SURE, self.round == self.ROUNDS, False, {}


def make_signal(unit=1.0):
    return gym.wrappers.TimeLimit(Signal(unit), 4)
