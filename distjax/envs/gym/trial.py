"""Plays a few steps of an environment, to see that it works, has masks, or is slow."""

import contextlib
import time
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from distjax.config.errors import ConfigError, DistjaxError, UserCodeError, one_line
from distjax.config.settings import EnvironmentSettings
from distjax.config.spec import Spec
from distjax.envs.gym.masks import UnexpectedMask
from distjax.envs.gym.spaces import space_to_json
from distjax.envs.gym.stream import GymnasiumStream
from distjax.machine import usable_cores

# A faster step gains less from worker processes than it costs to start them and talk to them.
SLOW_STEP_SECONDS = 5e-4


class Trial(NamedTuple):
    """The fields of a `Description` that need the environment itself."""

    settings: EnvironmentSettings
    spec: Spec
    note: str | None
    observation_space: dict[str, Any]


def try_out(name: str, entry: EnvSpec, settings: EnvironmentSettings) -> Trial:
    """Settles `masks` and `workers`, where they are automatic."""
    try:
        return _try_out(name, entry, settings)
    except UnexpectedMask:
        return _try_out(name, entry, replace(settings, masks="on"))


def _try_out(name: str, entry: EnvSpec, settings: EnvironmentSettings) -> Trial:
    with GymnasiumStream(name, entry, settings, [1]) as stream:
        try:
            is_slow = _first_step_is_slow(stream)
        except UnexpectedMask:
            raise
        except DistjaxError as error:
            raise ConfigError(str(error)) from None
        except Exception as error:
            raise UserCodeError(f"{name} fails on its first step", error) from error
        # A first step may be slow for loading its code. A fault after it is training's to report.
        with contextlib.suppress(Exception):
            is_slow = is_slow and all(_first_step_is_slow(stream) for _ in range(2))
    notes = []
    if stream.removed:
        notes.append(
            f"{name} runs without its {' and '.join(stream.removed)}: the agent normalises for "
            "itself, so scores and the policy's inputs are in the environment's raw units"
        )
    if stream.space is not (declared := stream.envs[0].observation_space):
        unseen = " and ".join(repr(key) for key in declared if key not in stream.space.keys())  # noqa: SIM118
        notes.append(f"the agent reads no text, so it does not see {unseen} of {name}")
    workers = settings.workers
    if workers is None:
        most = min(usable_cores(), settings.count)
        workers = most if is_slow and most > 1 else 0
    if workers and (problem := _pickling_problem(entry)):
        if settings.workers:
            raise ConfigError(f"{name} cannot be sent to --environment.workers: {problem}")
        notes.append(f"{name} is slow, but cannot be sent to worker processes: {problem}")
        workers = 0
    note = "; ".join(notes) or None
    return Trial(replace(settings, workers=workers), stream.spec, note, space_to_json(stream.space))


def _first_step_is_slow(stream: GymnasiumStream) -> bool:
    stream.reset()
    started = time.perf_counter()
    stream.send(stream.masks.argmax(axis=-1))
    stream.recv()
    return time.perf_counter() - started >= SLOW_STEP_SECONDS


def _pickling_problem(entry: EnvSpec) -> str | None:
    try:
        cloudpickle.dumps(entry)
    except Exception as error:
        return one_line(error)
    return None
