"""Gymnasium's environments, stepped one after another in this process."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distjax.config.errors import ConfigError
from distjax.envs.errors import one_line
from distjax.envs.spaces import needs_flattening, read_spec
from distjax.envs.stream import Step, Stream


class GymnasiumStream(Stream):
    """A plain loop: Gymnasium's vector environment and wrappers cost more than CartPole does."""

    def __init__(
        self, name: str, entry: EnvSpec, max_steps: int, seeds: Sequence[int], drawn: bool = False
    ) -> None:
        with ExitStack() as opened:
            self.envs = []
            for _ in seeds:
                self.envs.append(_make(name, entry, drawn))
                opened.callback(self.envs[-1].close)
            super().__init__(read_spec(name, self.envs[0]), len(seeds))
            self._opened = opened.pop_all()
        self._name = name
        self._space = self.envs[0].observation_space
        self._flattens = needs_flattening(self._space)
        self._frames_shape = (self.count, *self.spec.shape)
        self._dtype = np.dtype(self.spec.dtype)
        self._max_steps = max_steps
        self._unused_seeds: list[int | None] = [int(seed) for seed in seeds]
        self._steps_left = [0] * self.count
        self._actions = [0] * self.count

    def _reset(self) -> Step:
        self._steps_left = [0] * self.count
        return self._recv()

    def _send(self, actions: list[int]) -> None:
        self._actions = actions

    def _recv(self) -> Step:
        count, steps_left, first_action = self.count, self._steps_left, self.spec.first_action
        frame = np.empty(self._frames_shape, self._dtype)
        reward = np.zeros(count, np.float32)
        first, terminated = np.zeros(count, bool), np.zeros(count, bool)
        truncated, life_lost = np.zeros(count, bool), np.zeros(count, bool)
        for i, env in enumerate(self.envs):
            if steps_left[i] == 0:
                frame[i], first[i], steps_left[i] = self._start(i), True, self._max_steps
                continue
            observation, reward[i], over, cut, _ = env.step(self._actions[i] + first_action)
            frame[i] = self._flatten(observation) if self._flattens else observation
            steps_left[i] -= 1
            if over:
                terminated[i], steps_left[i] = True, 0
            elif cut or steps_left[i] == 0:
                truncated[i], steps_left[i] = True, 0
        return Step(frame, reward, first, terminated, truncated, life_lost)

    def _start(self, i: int) -> Any:
        seed, self._unused_seeds[i] = self._unused_seeds[i], None
        result = self.envs[i].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(f"reset() of {self._name} must return (observation, info)")
        frame = self._flatten(result[0]) if self._flattens else result[0]
        # Assignment would broadcast a wrong shape without a word.
        if np.shape(frame) != self.spec.shape:
            raise ConfigError(
                f"{self._name} gave an observation of shape {np.shape(frame)}, "
                f"but its observation_space says {self.spec.shape}"
            )
        return frame

    def _flatten(self, observation: Any) -> Any:
        return gymnasium.spaces.flatten(self._space, observation)

    def _close(self, stepping: bool) -> None:
        self._opened.close()


def _make(name: str, entry: EnvSpec, drawn: bool) -> gymnasium.Env:
    bare = replace(entry, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
    try:
        env = gymnasium.make(bare)
        if drawn and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            return gymnasium.make(bare, render_mode="rgb_array")
        return env
    except Exception as error:
        raise ConfigError(f"cannot make {name}: {one_line(error)}") from error
