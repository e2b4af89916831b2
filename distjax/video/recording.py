"""Plays one game, and keeps what a video shows of each step."""

import math
import zlib
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from distjax.config.spec import Spec
from distjax.envs import VectorStep, env_seeds
from distjax.envs.screen import open_screen
from distjax.experience import frames
from distjax.networks.inputs import unpack
from distjax.policy.policy import Policy
from distjax.training.evaluation.actor import Memory, Seen, make_actor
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
    act, memory = make_actor(policy.model, config), Memory.empty(spec, 1)
    newest = jax.jit(lambda ring: frames.newest(ring, spec))
    views, returns, actions, scores = [], [], [], [0.0]
    with open_screen(config.env, config.environment, env_seed) as screen:
        step = screen.reset()
        for _ in range(math.ceil(seconds * screen.steps_per_second)):
            reward = step.reward.clip(-1, 1) if config.environment.clip_rewards else step.reward
            seen = Seen(step.frame, step.first, reward, np.zeros(1, np.int32))
            memory, decision = act(memory, policy.params, seen, np.uint32(env_seed))
            threshold = None if policy.model.episode_eta is None else memory.thresholds
            returns.append(
                jax.device_get(shown.distribution(newest(memory.ring), threshold=threshold))
            )
            views.append(
                zlib.compress(view(screen.picture(), *_first_part(step, spec)).tobytes(), 1)
            )
            actions.append(int(decision.actions[0]))
            step = screen.step(actions[-1])
            scores.append(scores[-1] + float(step.reward[0]))
            if step.terminated[0] or step.truncated[0]:
                break
    locations, weights = map(np.concatenate, zip(*returns, strict=True))
    return Recording(
        views, locations, weights, actions, scores, screen.action_names, screen.steps_per_second
    )


def _first_part(step: VectorStep, spec: Spec) -> tuple[np.ndarray, Spec]:
    single = replace(spec, stack=1, parts=tuple(replace(part, stack=1) for part in spec.parts))
    return np.asarray(unpack(step.frame, single).parts[0][0]), spec.inputs[0]
