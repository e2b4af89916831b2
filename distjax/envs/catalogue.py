"""Looks an environment up by name, describes it, and opens it."""

import ctypes.util
import functools
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from distjax.config.environment import jax_kind
from distjax.config.errors import ConfigError, one_line, unknown
from distjax.config.games import ATARI_57, find_game
from distjax.config.parts import JAX_SUITES, import_module, jax_suite
from distjax.config.settings import DEFAULT_MAX_STEPS, EnvironmentSettings
from distjax.config.spec import Spec
from distjax.envs.atari import open_atari
from distjax.envs.stream import Stream

INSTALL_ENVPOOL = "pip install 'distjax[envpool]'"


@dataclass(frozen=True)
class Description:
    """An environment that is known to open.

    Attributes:
        env: The canonical name: `MsPacman`, `CartPole-v1` or `module:Name-v0`.
        settings: With the back end, the episode's step limit, masks and workers filled in.
        spec: Its observations and actions.
        note: What the user must know, such as why ale-py is used in place of envpool.
        observation_space: Outside Atari, as JSON.
        fingerprint: Outside Atari, a hash of the environment's code and arguments.
        is_own: Whether it is the user's own: not an Atari game, Gymnasium's or a JAX suite's.
    """

    env: str
    settings: EnvironmentSettings
    spec: Spec
    note: str | None = None
    observation_space: dict[str, Any] | None = None
    fingerprint: str | None = None
    is_own: bool = False


def canonical_name(env: str, settings: EnvironmentSettings) -> str:
    """`env` as its `Description` would spell it."""
    if found := find_game(env):
        return found[0]
    if _is_jax(env, settings):
        from distjax.envs.jax import registry

        return registry.canonical_name(env)
    from distjax.envs.gym.registry import find_entry

    return find_entry(env)[0]


def describe(env: str, settings: EnvironmentSettings) -> Description:
    """Resolves a name and its settings, and opens the environment once to see that it works.

    The protocol is taken from `settings`, even if the name implies another.

    Raises:
        ConfigError: If the name is unknown, or no agent can play the environment here.
    """
    if found := find_game(env):
        return _describe_atari(found[0], settings)
    return (_describe_jax if _is_jax(env, settings) else _describe_gymnasium)(env, settings)


def open_stream(env: str, settings: EnvironmentSettings, seeds: Sequence[int]) -> Stream:
    """One environment for each seed. `env` and `settings` are those of a `Description`."""
    if settings.backend == "auto" or settings.max_steps is None:
        raise ValueError("the settings are not resolved: take them from describe()")
    if len(seeds) == 0:
        raise ValueError("a stream needs at least one seed")
    if settings.backend == "jax":
        from distjax.envs.jax.registry import open_world
        from distjax.envs.jax.stream import JaxStream

        return JaxStream(open_world(env, settings), seeds)
    if settings.backend != "gymnasium":
        if env not in ATARI_57:
            raise ValueError(f"{env!r} is not a game's canonical name: take it from describe()")
        return open_atari(env, settings, seeds)

    from distjax.envs.gym.registry import find_entry
    from distjax.envs.gym.stream import GymnasiumStream
    from distjax.envs.gym.workers import WorkerStream

    kind = WorkerStream if settings.workers else GymnasiumStream
    return kind(*find_entry(env, settings.kwargs), settings, seeds)


def _describe_atari(game: str, settings: EnvironmentSettings) -> Description:
    if settings.backend in ("gymnasium", "jax"):
        raise ConfigError(
            f"{game} is an Atari game: --environment.backend must be auto, ale or envpool "
            f"({INSTALL_ENVPOOL})"
        )
    settings = replace(settings, max_steps=settings.max_steps or DEFAULT_MAX_STEPS)
    note = None
    if settings.backend != "ale":
        failure = _envpool_failure()
        if failure and settings.backend == "envpool":
            raise ConfigError(f"{failure}, or pass --environment.backend ale")
        note = failure and f"Atari runs on ale-py because {failure}"
        settings = replace(settings, backend="ale" if failure else "envpool")
    return Description(game, settings, _atari_spec(game, settings), note)


@functools.cache  # a sweep asks about each game many times, and an emulator is slow to open
def _atari_spec(game: str, settings: EnvironmentSettings) -> Spec:
    with open_stream(game, settings, [1]) as stream:
        return stream.spec


def _envpool_failure() -> str | None:
    try:
        importlib.import_module("envpool.atari")
    except Exception as error:  # a missing system library or ROM folder is no ImportError
        if isinstance(error, ModuleNotFoundError) and str(error.name).split(".")[0] == "envpool":
            return f"envpool is not installed; {INSTALL_ENVPOOL}"
        remedy = "install the system's EGL (libegl1)" if _lacks_egl() else "reinstall it"
        return f"the extra distjax[envpool] cannot load ({one_line(error)}); {remedy}"
    return None


@functools.cache  # the search starts a process
def _lacks_egl() -> bool:
    return sys.platform == "linux" and ctypes.util.find_library("EGL") is None


def _describe_gymnasium(env: str, settings: EnvironmentSettings) -> Description:
    from distjax.envs.gym.fingerprint import fingerprint
    from distjax.envs.gym.registry import find_entry
    from distjax.envs.gym.trial import try_out

    name, entry = find_entry(env, settings.kwargs)
    if settings.backend not in ("auto", "gymnasium"):
        raise ConfigError(
            f"{name} needs --environment.backend auto or gymnasium; "
            "ale and envpool (the extra distjax[envpool]) run only Atari games"
        )
    max_steps = settings.max_steps or entry.max_episode_steps or DEFAULT_MAX_STEPS
    settings = replace(settings, backend="gymnasium", max_steps=max_steps)
    trial = try_out(name, entry, settings)
    is_own = not str(entry.entry_point).startswith("gymnasium.")
    return Description(name, *trial, fingerprint(entry), is_own)


def _is_jax(env: str, settings: EnvironmentSettings) -> bool:
    """What a factory makes is not known before it is called, so there the back end must say."""
    if jax_suite(env) or settings.backend == "jax":
        return True
    module, _, name = env.strip().rpartition(":")
    if module.endswith(":"):
        raise unknown("suite of JAX environments", module[:-1], JAX_SUITES)
    source = getattr(env, "source", None)
    if module and source is None and not env.startswith("<"):
        source = getattr(import_module(module), name, None)
    return jax_kind(getattr(source, "func", source)) is not None


def _describe_jax(env: str, settings: EnvironmentSettings) -> Description:
    from distjax.envs.gym.spaces import space_to_json
    from distjax.envs.jax.registry import open_world

    name = canonical_name(env, settings)
    if settings.backend not in ("auto", "jax") or settings.workers:
        raise ConfigError(
            f"{name} is stepped on the device: leave out --environment.backend and "
            "--environment.workers"
        )
    world = open_world(name, settings)
    about = space_to_json(world.space), world.fingerprint, jax_suite(name) is None
    return Description(name, world.settings, world.spec, None, *about)
