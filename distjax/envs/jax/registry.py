"""Finds the JAX environment that a name or an object stands for."""

import functools
from typing import Any

import jax

from distjax.config.environment import jax_kind
from distjax.config.errors import ConfigError, DistjaxError, UserCodeError
from distjax.config.parts import find_object, jax_suite
from distjax.config.settings import EnvironmentSettings
from distjax.envs.jax.base import JaxEnv
from distjax.envs.jax.suites import Gymnax, Jumanji, find_id, make_in_suite
from distjax.envs.jax.world import World


def canonical_name(name: str) -> str:
    """`GYMNAX::cartpole-v1` as `gymnax::CartPole-v1`."""
    if suite := jax_suite(name):
        return f"{suite}::{find_id(suite, name.partition('::')[2])}"
    return name if hasattr(name, "source") else name.strip()


def open_world(name: str, settings: EnvironmentSettings) -> World:
    """A user's own environment is traced each time, since its code or its fields can change."""
    name = canonical_name(name)
    return (_open_once if jax_suite(name) else _open)(name, settings)


def _open(name: str, settings: EnvironmentSettings) -> World:
    try:
        # A sweep's own process only describes it, and must leave the GPUs to the runs.
        with jax.default_device(_cpu_if_any()):
            return World(name, _make(name, settings), settings)
    except DistjaxError:
        raise
    except Exception as error:
        raise UserCodeError(f"{name} fails as a JAX environment", error) from error


def _cpu_if_any() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None


_open_once = functools.lru_cache(_open)


def _make(name: str, settings: EnvironmentSettings) -> JaxEnv:
    if suite := jax_suite(name):
        return make_in_suite(suite, name.partition("::")[2], settings.kwargs, settings.max_steps)
    if not hasattr(name, "source") and (name.startswith("<") or ":" not in name):
        raise ConfigError(
            f"{name} cannot be imported as a JAX environment: pass the object again, or write "
            "gymnax::ID, jumanji::ID or module:object"
        )
    made: Any = getattr(name, "source", None) or find_object(name)
    if isinstance(made, type) or (callable(made) and not jax_kind(made)):
        made = made(**settings.kwargs)
    elif settings.kwargs:
        raise ConfigError(f"{name} is made already, so it takes no --environment.kwargs")
    env, *params = made if type(made) is tuple else (made,)  # as `gymnax.make` returns them
    kind = jax_kind(env)
    if kind is None:
        raise ConfigError(f"{name} is no distjax.JaxEnv, and no environment of gymnax or jumanji")
    if kind == "gymnax":
        return Gymnax(env, params[0] if params else env.default_params, settings.max_steps)
    return Jumanji(env, settings.max_steps) if kind == "jumanji" else env
