"""Makes one environment from its entry."""

import copy
import random
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from distjax.config.environment import jax_kind
from distjax.config.errors import ConfigError, one_line

# The id of an entry that stands for a class, a factory or an instance.
UNREGISTERED = "Unregistered-v0"
# Each running normaliser, and the kind of wrapper that could rely on its output.
_NORMALISERS = {
    wrappers.NormalizeObservation: gymnasium.ObservationWrapper | wrappers.FrameStackObservation,
    wrappers.NormalizeReward: gymnasium.RewardWrapper,
}


@dataclass
class Copies:
    """A factory of deep copies of one environment, which is itself never stepped."""

    original: gymnasium.Env

    def __call__(self) -> gymnasium.Env:
        copied: dict[int, Any] = {}
        try:
            env = copy.deepcopy(self.original, copied)
        except Exception as error:
            raise ConfigError(
                f"it cannot be copied ({one_line(error)}), so pass a function that makes one"
            ) from None
        # Copies of a generator would all draw the same episodes.
        for value in copied.values():
            if isinstance(value, np.random.Generator):
                bits = value.bit_generator
                bits.state = type(bits)(np.random.randint(2**31)).state
            elif isinstance(value, np.random.RandomState | random.Random):
                value.seed(np.random.randint(2**31))
        return env


def make(entry: EnvSpec, drawn: bool = False) -> gymnasium.Env:
    """Without Gymnasium's checking wrappers. `drawn` asks for one that renders, if it can."""
    if entry.id == UNREGISTERED and not isinstance(entry.entry_point, type):
        env = entry.entry_point(**copy.deepcopy(entry.kwargs))
        if jax_kind(env[0] if type(env) is tuple and env else env):
            raise TypeError("it makes a JAX environment: add --environment.backend jax")
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"a factory must return one gymnasium.Env, not {env!r:.100}")
        return env
    bare = replace(entry, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
    env = gymnasium.make(bare)
    if drawn and "rgb_array" in env.metadata.get("render_modes", ()):
        env.close()
        return gymnasium.make(bare, render_mode="rgb_array")
    return env


def without_normalisers(env: gymnasium.Env) -> tuple[gymnasium.Env, list[str]]:
    """Takes off Gymnasium's running normalisers, and names them.

    Each copy would keep statistics of its own, which no evaluation and no saved policy has.
    """
    layers: list[gymnasium.Wrapper] = []
    removed = []
    while isinstance(env, gymnasium.Wrapper):
        if dependent := _NORMALISERS.get(type(env)):
            removed.append(type(env).__name__)
            for outer in (x for x in layers if isinstance(x, dependent)):
                raise ConfigError(
                    f"{removed[-1]}'s statistics cannot be saved, and {type(outer).__name__} "
                    "relies on it: leave both out, since the agent normalises for itself, or set "
                    "--environment.keep-normalisers true"
                )
        else:
            layers.append(env)
        env = env.env
    for layer in reversed(layers):
        layer.env, env = env, layer
    return env, removed
