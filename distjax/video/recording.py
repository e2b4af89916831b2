"""Plays one game, and keeps what a video shows of each step."""

import functools
import math
import zlib
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from distjax.envs import env_seeds
from distjax.envs.screen import open_screen
from distjax.experience import frames
from distjax.policy.policy import Policy
from distjax.training.evaluation.evaluator import observe
from distjax.video.drawing import VIEW, view


class Recording(NamedTuple):
    """T steps of a game with A actions, kept until the range of the returns is known.

    Attributes:
        views: The pictures, compressed, since a minute of Atari is 540 MB.
        locations: The atoms of the predicted returns, `[T, A, atoms]`, like their `weights`.
        scores: The score before each step, and after the last.
    """

    views: list[bytes]
    locations: np.ndarray
    weights: np.ndarray
    actions: list[int]
    scores: list[float]
    action_names: list[str]
    steps_per_second: float

    def view(self, step: int) -> Image.Image:
        return Image.frombytes("RGB", VIEW, zlib.decompress(self.views[step]))


def record(policy: Policy, shown: Policy, seconds: float, seed: int) -> Recording:
    """`policy` acts as in an evaluation, and `shown` gives the distributions, without noise."""
    config, spec = policy.playing_config(), policy.spec
    (env_seed,) = env_seeds(seed, "eval", 0, 1)
    stack_frames = jax.jit(functools.partial(observe, spec, seed=np.uint32(env_seed)))
    ring = frames.empty_ring(spec, spec.stack, 1)
    views, returns, actions, scores = [], [], [], [0.0]
    with open_screen(config.env, config.environment, env_seed) as screen:
        step = screen.reset()
        for _ in range(math.ceil(seconds * screen.steps_per_second)):
            ring, observation, key = stack_frames(ring, step.frame, step.first)
            image = view(screen.picture(), step.frame[0], spec)
            views.append(zlib.compress(image.tobytes(), 1))
            returns.append(jax.device_get(shown.distribution(observation)))
            actions.append(int(policy.act(observation, key)[0]) - spec.first_action)
            step = screen.step(actions[-1])
            scores.append(scores[-1] + float(step.reward[0]))
            if step.terminated[0] or step.truncated[0]:
                break
    locations, weights = map(np.concatenate, zip(*returns, strict=True))
    return Recording(
        views, locations, weights, actions, scores, screen.action_names, screen.steps_per_second
    )
