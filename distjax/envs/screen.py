"""A single environment together with its rendered picture, for videos."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from distjax.config.settings import EnvironmentSettings
from distjax.envs.atari import FRAME_SKIP, PROTOCOLS, AleStream
from distjax.envs.catalogue import open_stream
from distjax.envs.stream import Stream, VectorStep

ATARI_FRAMES_PER_SECOND = 60
DEFAULT_STEPS_PER_SECOND = 10


class Screen(NamedTuple):
    """`picture` gives RGB `[height, width, 3]` of the newest step, or None if there is none."""

    reset: Callable[[], VectorStep]
    step: Callable[[int], VectorStep]
    picture: Callable[[], np.ndarray | None]
    action_names: list[str]
    steps_per_second: float


def open_screen(
    env: str, settings: EnvironmentSettings, seed: int
) -> contextlib.AbstractContextManager[Screen]:
    """`env` and `settings` are those of a `Description`."""
    kind = {"gymnasium": _gymnasium, "jax": _jax}.get(settings.backend, _atari)
    return kind(env, settings, seed)


@contextlib.contextmanager
def _atari(game: str, settings: EnvironmentSettings, seed: int) -> Iterator[Screen]:
    """An emulator gives either grey or colour frames, so two with one seed play in step."""
    assert settings.max_steps is not None
    arguments = game, PROTOCOLS[settings.protocol], settings.max_steps, [seed]
    with AleStream(*arguments) as grey, AleStream(*arguments, colour=True) as colour:
        shown = colour.reset()

        def step(action: int) -> VectorStep:
            nonlocal shown
            shown = _step(colour, action)
            return _step(grey, action)

        rate = ATARI_FRAMES_PER_SECOND / FRAME_SKIP
        yield Screen(grey.reset, step, lambda: shown.frame[0], grey.action_names(), rate)


@contextlib.contextmanager
def _gymnasium(env: str, settings: EnvironmentSettings, seed: int) -> Iterator[Screen]:
    from gymnasium.error import DependencyNotInstalled

    from distjax.envs.gym.registry import find_entry
    from distjax.envs.gym.stream import GymnasiumStream

    with GymnasiumStream(*find_entry(env, settings.kwargs), settings, [seed], drawn=True) as stream:
        (inner,) = stream.envs

        def picture() -> np.ndarray | None:
            with contextlib.suppress(DependencyNotInstalled):
                return inner.render() if inner.render_mode == "rgb_array" else None
            return None

        names = _numbered_actions(stream)
        rate = inner.metadata.get("render_fps") or DEFAULT_STEPS_PER_SECOND
        yield Screen(stream.reset, lambda action: _step(stream, action), picture, names, rate)


@contextlib.contextmanager
def _jax(env: str, settings: EnvironmentSettings, seed: int) -> Iterator[Screen]:
    with open_stream(env, settings, [seed]) as stream:
        step, names = functools.partial(_step, stream), _numbered_actions(stream)
        yield Screen(stream.reset, step, lambda: None, names, DEFAULT_STEPS_PER_SECOND)


def _numbered_actions(stream: Stream) -> list[str]:
    return list(map(str, stream.spec.env_action(np.arange(stream.spec.num_actions), np.stack)))


def _step(stream: Stream, action: int) -> VectorStep:
    stream.send([action])
    return stream.recv()
