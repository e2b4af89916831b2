"""Gymnasium's environments, stepped one after another in this process."""

import random
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distjax.config.errors import ConfigError, RunError
from distjax.envs.gym.fingerprint import keeping_fingerprint
from distjax.envs.gym.observations import FLOAT32_MAX, Encoder, Leaves, NotInSpace
from distjax.envs.gym.spaces import read_spec
from distjax.envs.stream import CannotOpen, Stream, VectorStep


class GymnasiumStream(Stream):
    """A plain loop: Gymnasium's vector environment and wrappers cost more than CartPole does."""

    def __init__(
        self, name: str, entry: EnvSpec, max_steps: int, seeds: Sequence[int], drawn: bool = False
    ) -> None:
        with ExitStack() as opened:
            opened.enter_context(_seeded_globals(seeds[0]))
            self.envs: list[gymnasium.Env] = []
            try:
                opened.enter_context(keeping_fingerprint(entry))
                for _ in seeds:
                    self.envs.append(_make(entry, drawn))
                    opened.callback(self.envs[-1].close)
            except Exception as error:
                raise CannotOpen(name, len(self.envs), error) from error
            super().__init__(read_spec(name, self.envs[0]), len(seeds))
            self._opened = opened.pop_all()
        self._name, self._max_steps = name, max_steps
        self._encoder = Encoder(self.envs[0].observation_space, self.spec)
        self._unused_seeds: list[int | None] = [int(seed) for seed in seeds]
        self._observations: list[Leaves] = [[]] * self.count
        self._steps, self._ended = [0] * self.count, [True] * self.count
        self._actions = [0] * self.count

    def _reset(self) -> VectorStep:
        self._ended = [True] * self.count
        return self._recv()

    def _send(self, actions: list[int]) -> None:
        self._actions = actions

    def _recv(self) -> VectorStep:
        count, steps, ended = self.count, self._steps, self._ended
        observations, split = self._observations, self._encoder.split
        reward, first = np.zeros(count, np.float32), np.array(ended) & ~self._idle
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        try:
            for i, env in enumerate(self.envs):
                if ended[i]:
                    if first[i]:
                        steps[i], ended[i] = 0, False
                        observations[i] = split(self._start(i))
                    continue
                observation, amount, done, cut, _ = env.step(
                    self._actions[i] + self.spec.first_action
                )
                steps[i] += 1
                reward[i] = _finite_number(amount)
                # No target reads a terminal observation, so it may be None: the last is kept.
                if observation is not None or not done:
                    observations[i] = split(observation)
                if done:
                    terminated[i] = ended[i] = True
                elif cut or steps[i] == self._max_steps:
                    truncated[i] = ended[i] = True
        except NotInSpace as error:
            raise self._bad_value(error, i) from None
        try:
            frame = self._encoder.frames(observations)
        except NotInSpace as error:
            raise self._bad_value(error, error.index) from None
        return VectorStep(frame, reward, first, terminated, truncated, np.zeros(count, bool))

    def _start(self, i: int) -> Any:
        seed, self._unused_seeds[i] = self._unused_seeds[i], None
        result = self.envs[i].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(f"reset() of {self._name} must return (observation, info)")
        return result[0]

    def _bad_value(self, error: NotInSpace, i: int) -> RunError:
        when = f"at step {self._steps[i]} of an episode" if self._steps[i] else "at reset (step 0)"
        return RunError(f"{when}, {self._name} gave {error}")

    def _close(self, stepping: bool) -> None:
        self._opened.close()


def _finite_number(reward: Any) -> Any:
    number = reward
    if not isinstance(reward, float):
        array = np.asarray(reward)
        number = array.item() if array.size == 1 and array.dtype.kind in "biuf" else np.nan
    if not -FLOAT32_MAX <= number <= FLOAT32_MAX:
        raise NotInSpace(f"the reward {reprlib.repr(reward)}", "the finite numbers of float32")
    return number


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Seeds `np.random` and `random`, which many environments use, and restores them after."""
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    np.random.seed(seed)
    random.seed(int(seed))
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _make(entry: EnvSpec, drawn: bool) -> gymnasium.Env:
    bare = replace(entry, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
    env = gymnasium.make(bare)
    if drawn and "rgb_array" in env.metadata.get("render_modes", ()):
        env.close()
        return gymnasium.make(bare, render_mode="rgb_array")
    return env
