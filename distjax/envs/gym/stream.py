"""Gymnasium's environments, stepped one after another in this process."""

import numbers
import random
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distjax.config.errors import ConfigError, RunError
from distjax.config.settings import EnvironmentSettings
from distjax.envs.gym.fingerprint import keeping_fingerprint
from distjax.envs.gym.making import make, without_normalisers
from distjax.envs.gym.masks import UnexpectedMask, legal_actions, mask_reader
from distjax.envs.gym.observations import FLOAT32_MAX, Encoder, Leaves, NotInSpace
from distjax.envs.gym.spaces import read_spec, without_text
from distjax.envs.stream import CannotOpen, Stream, VectorStep

MAX_INFO_NUMBERS = 100


class GymnasiumStream(Stream):
    """A plain loop: Gymnasium's vector environment and wrappers cost more than CartPole does.

    Attributes:
        space: The part of the observation space that the agent sees.
        masks: Each environment's legal actions.
        removed: The names of the wrappers that were taken off.
    """

    def __init__(
        self,
        name: str,
        entry: EnvSpec,
        settings: EnvironmentSettings,
        seeds: Sequence[int],
        drawn: bool = False,
    ) -> None:
        self._name, self._settings = name, settings
        self.envs: list[gymnasium.Env] = []
        self.removed: list[str] = []
        with ExitStack() as opened:
            opened.enter_context(_seeded_globals(seeds[0]))
            try:
                opened.enter_context(keeping_fingerprint(entry))
                for _ in seeds:
                    self.envs.append(env := make(entry, drawn))
                    opened.callback(env.close)
            except Exception as error:
                raise CannotOpen(name, len(self.envs), error) from error
            if not settings.keep_normalisers:
                for i, env in enumerate(self.envs):
                    self.envs[i], self.removed = without_normalisers(env)
            if len({id(env.unwrapped) for env in self.envs}) < len(seeds):
                raise ConfigError(
                    f"{name} returns the same environment each time: make a new one in each call, "
                    "or pass the environment itself"
                )
            super().__init__(read_spec(name, self.envs[0], settings), len(seeds))
            self._opened = opened.pop_all()
        self.space = without_text(self.envs[0].observation_space)
        self.masks = np.ones((self.count, self.spec.num_actions), bool)
        self._encoder = Encoder(self.space, self.spec)
        self._read_mask = [mask_reader(env) for env in self.envs if settings.masks != "off"]
        self._unused_seeds: list[int | None] = [int(seed) for seed in seeds]
        self._observations: list[Leaves] = [[]] * self.count
        self._steps, self._ended = [0] * self.count, [True] * self.count
        self._actions: Any = [0] * self.count

    def _reset(self) -> VectorStep:
        self._ended = [True] * self.count
        return self._recv()

    def _send(self, actions: list[int]) -> None:
        own = self.spec.env_action(np.array(actions), np.stack)
        is_vector = self.spec.action_ranges
        self._actions = own.astype(self.envs[0].action_space.dtype) if is_vector else own.tolist()

    def _recv(self) -> VectorStep:
        count, steps, ended = self.count, self._steps, self._ended
        observations, split = self._observations, self._encoder.split
        reward, first = np.zeros(count, np.float32), np.array(ended) & ~self._idle
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        read_mask, masked, self.final_infos = self._read_mask, self.spec.masked, {}
        try:
            for i, env in enumerate(self.envs):
                if not ended[i]:
                    observation, amount, done, cut, info = env.step(self._actions[i])
                    steps[i] += 1
                    reward[i] = _finite_number(amount)
                    if done or cut or steps[i] == self._settings.max_steps:
                        (terminated if done else truncated)[i] = ended[i] = True
                        self.final_infos[i] = dict(islice(_numbers(info), MAX_INFO_NUMBERS))
                elif first[i]:
                    steps[i], ended[i], done = 0, False, False
                    observation, info = self._start(i)
                else:
                    continue
                # No target reads a terminal observation, so it may be None: the last is kept.
                if observation is not None or not done:
                    observations[i] = split(observation)
                if read_mask and not done:
                    mask = read_mask[i](observation, info)
                    if masked or mask is not None:
                        self.masks[i] = self._legal_actions(mask, i)
        except NotInSpace as error:
            raise RunError(self._gave(error, i)) from None
        try:
            frame = self._encoder.frames(observations, self.masks)
        except NotInSpace as error:
            raise RunError(self._gave(error, error.index)) from None
        return VectorStep(frame, reward, first, terminated, truncated, np.zeros(count, bool))

    def _start(self, i: int) -> tuple[Any, Any]:
        seed, self._unused_seeds[i] = self._unused_seeds[i], None
        result = self.envs[i].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(f"reset() of {self._name} must return (observation, info)")
        return result

    def _legal_actions(self, mask: Any, i: int) -> np.ndarray:
        if not self.spec.masked:
            advice = "though none at its start: train it with --environment.masks on"
            raise UnexpectedMask(self._gave(f"an action mask, {advice}", i))
        try:
            legal = legal_actions(mask, self.spec)
        except ValueError as error:
            raise RunError(self._gave(error, i)) from None
        if not (legal.any() or self._ended[i]):
            raise RunError(self._gave("an action mask with no legal action, and did not end", i))
        return legal if legal.any() else ~legal

    def _gave(self, what: Any, i: int) -> str:
        when = f"at step {self._steps[i]} of an episode" if self._steps[i] else "at reset (step 0)"
        return f"{when}, {self._name} gave {what}"

    def _close(self, stepping: bool) -> None:
        self._opened.close()


def _numbers(info: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    """The single numbers and booleans in an `info`, and in the dictionaries directly inside it."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, numbers.Real):
            yield f"{prefix}{key}", float(value)
        elif not prefix:
            yield from _numbers(value, f"{key}/")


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
