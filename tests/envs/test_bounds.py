import math

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import WrapperSpec

from distjax.config.settings import EnvironmentSettings
from distjax.config.spec import Spec
from distjax.envs import Description, describe, return_bounds

CARTPOLE = gymnasium.spec("CartPole-v1").entry_point


def bounds(env, gamma=0.9, clip=False):
    return return_bounds(describe(env, EnvironmentSettings(clip_rewards=clip)), gamma)


@pytest.mark.parametrize(
    ("env", "gamma", "clip", "expected"),
    [
        ("CartPole-v1", 0.99, False, (0, 100)),
        ("CartPole-v1", 0, False, (0, 1)),
        ("CartPole-v1", 1, False, None),
        ("Acrobot-v1", 0.9, False, (-10, 0)),
        ("MountainCar-v0", 0.9, False, (-10, 0)),
        ("FrozenLake8x8-v1", 0.9, False, (0, 1)),
        ("FrozenLake-v1", 1, False, (0, 1)),
        ("Blackjack-v1", 1, False, (-1, 1)),
        ("Taxi", 0.9, False, (-100, 20)),
        ("Taxi", 0.9, True, (-10, 1)),
        ("CliffWalking", 0.9, False, (-1000, 0)),
    ],
)
def test_gymnasiums_own(env, gamma, clip, expected):
    assert bounds(env, gamma, clip) == pytest.approx(expected)


@pytest.mark.parametrize("env", ["FrozenLake", "Taxi", "CliffWalking", "CliffWalkingSlippery"])
def test_bounds_match_a_search_over_every_path(env):
    found = describe(env, EnvironmentSettings(clip_rewards=False))
    table = gymnasium.make(found.env).unwrapped.P
    paths = [
        (state, *outcome[1:])
        for state, actions in table.items()
        for outcomes in actions.values()
        for outcome in outcomes
    ]
    state, after, reward, over = map(np.array, zip(*paths, strict=True))
    extremes = []
    for sign in (-1, 1):
        best = np.zeros(len(table))
        for _ in range(60):
            returns = sign * reward + 0.5 * best[after] * ~over
            best = np.full(len(table), -np.inf)
            np.maximum.at(best, state, returns)
        extremes.append(sign * max(best.max(), 0))
    assert return_bounds(found, 0.5) == pytest.approx(extremes)


@pytest.mark.parametrize(
    ("declared", "clip", "expected"),
    [
        ((-2, 3), False, (-20, 30)),
        ((-2, 0.5), True, (-10, 5)),
        ((1, 3), False, (0, 30)),
        ((0, 0), False, None),
        ((0, math.inf), False, None),
        ((3, 1), False, None),
        (None, False, None),
    ],
)
def test_a_declared_reward_range(register, declared, clip, expected):
    assert bounds(register(reward_range=declared), clip=clip) == pytest.approx(expected)


def test_only_the_unchanged_class_is_recognised(register):
    assert bounds(register(CARTPOLE, "LongPole-v0", limit=9999)) == pytest.approx((0, 10))
    assert bounds(register(CARTPOLE, sutton_barto_reward=True)) is None
    clipping = WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": -1})
    assert bounds(register(CARTPOLE, wrappers=(clipping,))) is None
    assert bounds(register(name="CartPole-v1")) is None


def test_no_bound_is_known_for_atari():
    settings = EnvironmentSettings(backend="ale", max_steps=27_000)
    pong = Description("Pong", settings, Spec((84, 84), 6))
    assert return_bounds(pong, 0.99) is None
