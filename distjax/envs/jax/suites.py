"""gymnax's and jumanji's environments, as a `JaxEnv`.

Both report a time limit as an ending. So theirs is put one step later, and distjax's comes first.
"""

import copy
import dataclasses
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from distjax.config.errors import ConfigError, unknown
from distjax.config.parts import import_module
from distjax.envs.jax.base import JaxEnv


class Gymnax(JaxEnv):
    """It calls `step_env`, since `step` resets by itself and may hide the last observation."""

    def __init__(self, env: Any, params: Any, max_steps: int | None) -> None:
        self._env, self._params = env, params
        # Parameters that set no limit of their own inherit one of 1.
        if (limit := int(getattr(params, "max_steps_in_episode", 1))) > 1:
            self.max_steps = max_steps or limit
            self._params = params.replace(max_steps_in_episode=self.max_steps)

    @property
    def action_space(self) -> Any:
        space = self._env.action_space(self._params)
        return spaces.Discrete(int(space.n)) if hasattr(space, "n") else spaces.Box(-1, 1)

    def reset(self, key: Any) -> tuple[Any, Any]:
        observation, state = self._env.reset_env(key, self._params)
        return state, observation

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        params, limit = self._params, self.max_steps
        if limit:  # only on the last step, since an observation may show the time as a share of it
            params = params.replace(max_steps_in_episode=limit + (state.time + 1 >= limit))
        observation, state, reward, done, _ = self._env.step_env(key, state, action, params)
        return state, observation, reward, done


class Jumanji(JaxEnv):
    """Its state has a key of its own."""

    def __init__(self, env: Any, max_steps: int | None) -> None:
        self._env = copy.copy(env)
        if limit := getattr(env, "time_limit", None):
            self.max_steps = max_steps or int(limit)
            self._env.time_limit = self.max_steps + 1

    @property
    def action_space(self) -> Any:
        if (sizes := getattr(self._env.action_spec, "num_values", None)) is None:
            return spaces.Box(-1, 1)
        return spaces.MultiDiscrete(np.array(sizes)) if np.ndim(sizes) else spaces.Discrete(sizes)

    def reset(self, key: Any) -> tuple[Any, Any]:
        state, timestep = self._env.reset(key)
        return state, timestep.observation

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        state, timestep = self._env.step(state, action)
        terminated = timestep.last() & jnp.all(timestep.discount == 0)
        return state, timestep.observation, timestep.reward, terminated, timestep.last()


def find_id(suite: str, wanted: str) -> str:
    """An environment's id as its suite spells it. Letter case is free."""
    if importlib.util.find_spec(suite) is None:
        raise ConfigError(f"{suite}::{wanted} needs its package: pip install {suite}")
    package = import_module(suite)
    known = package.registered_envs if suite == "gymnax" else package.registered_environments()
    for name in (name for name in known if name.lower() == wanted.strip().lower()):
        return name
    raise unknown(f"{suite} environment", wanted, sorted(known))


def make_in_suite(
    suite: str, name: str, kwargs: Mapping[str, Any], max_steps: int | None
) -> JaxEnv:
    """An argument that is among a gymnax environment's parameters goes to those."""
    make = sys.modules[suite].make
    if suite == "jumanji":
        return Jumanji(make(name, **kwargs), max_steps)
    env, params = make(name)
    fields = {field.name for field in dataclasses.fields(params)}
    if others := {key: x for key, x in kwargs.items() if key not in fields}:
        env, params = make(name, **others)
    return Gymnax(
        env, params.replace(**{key: kwargs[key] for key in fields & set(kwargs)}), max_steps
    )
