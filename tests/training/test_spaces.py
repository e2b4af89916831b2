"""What an environment or a caller gives is checked against its spaces."""

import json
import pickle
import random

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import distjax
from tests import toys
from tests.helpers import assert_trees_equal, register, small

UNIT, BYTES = Box(0, 1, (2,)), Box(0, 255, (2,), np.uint8)
NESTED = Dict(
    stock=Box(-np.inf, np.float32([5, 9])),
    state=Tuple([Discrete(3, start=1), MultiDiscrete([2, 3]), MultiBinary(2)]),
)


class Slips(gym.Env):
    """Five steps of samples from `space`, but for what `slip` replaces at step `at`."""

    action_space = Discrete(2, start=3)

    def __init__(self, space, at=None, **slip):
        self.observation_space, self.at, self.slip = space, at, slip

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        step = {"shown": self.observation_space.sample(), "paid": 1.0, "over": self.time == 5}
        return *(step | self.slip if self.time == self.at else step).values(), False, {}


@pytest.mark.parametrize(
    ("space", "at", "slip", "message"),
    [
        (BYTES, 3, {"shown": [0, 0.9]}, r"value 0.9 at index \[1\].* Box\(0, 255, \(2,\), uint8"),
        (BYTES, 3, {"shown": [256, 0]}, "value 256"),
        (Discrete(3), 2, {"shown": 3}, r"value 3, which is not in Discrete\(3\)"),
        (UNIT, 4, {"shown": [np.nan, 0]}, "value nan"),
        (UNIT, 4, {"shown": [0, 255]}, "value 255"),
        (UNIT, 5, {"shown": [0.5]}, r"\[0.5\] of shape \(1,\).* Box"),
        (UNIT, 2, {"shown": None}, "observation None"),
        (Tuple([Discrete(2)] * 2), 2, {"shown": (0, -1)}, "value -1"),
        (NESTED, 2, {"shown": {"stock": [0, 0]}}, r"\{'stock': \[0, 0\]\}.* Dict"),
        (UNIT, 2, {"paid": np.nan}, "reward nan"),
        (UNIT, 2, {"paid": None}, "reward None"),
        (UNIT, 2, {"paid": np.ones(2)}, r"reward array\(\[1., 1.\]\)"),
    ],
)
def test_a_bad_value_is_named_with_its_space_and_its_step(tmp_path, space, at, slip, message):
    config = small(tmp_path, register(Slips, space=space, at=at, **slip))
    with pytest.raises(distjax.RunError, match=f"at step {at} of an episode, Mine-v0 .*{message}"):
        distjax.train(config)


@pytest.mark.parametrize("slip", [{"shown": None}, {"paid": np.ones(1)}, {"paid": True}])
def test_no_terminal_observation_and_a_reward_in_an_array_are_fine(tmp_path, slip):
    run = distjax.train(small(tmp_path, register(Slips, space=UNIT, at=5, **slip)))
    assert run.evaluations()[-1]["scores"] == [5, 5, 5]


@pytest.mark.parametrize("value", [1.01, 17])  # LunarLander's angle can drift by many widths
def test_a_float_that_strays_past_its_bounds_is_kept_with_one_warning(tmp_path, value):
    env = register(Slips, space=UNIT, at=2, shown=[value, 0])
    with pytest.warns(UserWarning, match=f"value {value}"):
        assert distjax.train(small(tmp_path, env)).progress().finished


class Careless(toys.Pictures):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.rand() + random.random(), *rest


def test_the_global_generators_are_seeded_and_given_back(tmp_path):
    np.random.seed(5)
    first = distjax.train(small(tmp_path / "a", register(Careless)))
    assert np.random.rand() == np.random.RandomState(5).rand()
    busy = {"eval.period": 20, "checkpoint.seconds": 0.01}
    second = distjax.train(small(tmp_path / "b", "Mine-v0", busy))
    assert first.episodes() == second.episodes()
    assert first.evaluations()[-1]["scores"] == second.evaluations()[-1]["scores"]


@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "nested"])
@pytest.mark.slow
def test_a_policy_plays_in_the_users_own_loop(tmp_path, name):
    name = register(Slips, space=NESTED) if name == "nested" else name
    run, env = distjax.train(small(tmp_path, name)), gym.make(name, disable_env_checker=True)
    policy = pickle.loads(pickle.dumps(distjax.load(run)))
    seen, over = [env.reset(seed=0)[0]], False
    while not over and len(seen) < 5:
        observation, _, over, _, _ = env.step(policy.act(seen[-1:])[0])
        seen.append(observation)
    space, values = env.observation_space, distjax.load(run).q_values(seen)
    by_part = gym.vector.utils.create_empty_array(space, len(seen))
    assert_trees_equal(policy.q_values(gym.vector.utils.concatenate(space, seen, by_part)), values)
    frames = seen if isinstance(space, Discrete) else [gym.spaces.flatten(space, x) for x in seen]
    assert_trees_equal(policy.q_values(np.array(frames)), values)
    assert_trees_equal(jax.jit(policy.act)(np.array(frames)), policy.act(seen))

    old = {"format_version": 1} | {k: v for k, v in run.record.items() if k != "format_version"}
    (tmp_path / "config.json").write_text(json.dumps(old))
    assert_trees_equal(distjax.load(tmp_path).q_values(seen), values)


def test_a_vector_batch_is_not_taken_for_flattened_frames(tmp_path):
    space = Tuple([Discrete(2)] * 2)
    policy = distjax.load(distjax.train(small(tmp_path, register(Slips, space=space))))
    assert policy.act((np.zeros(4, int), np.ones(4, int))).shape == (4,)


@pytest.mark.parametrize(
    ("space", "observations", "message"),
    [
        (Discrete(3), [0, 99], r"place 1 .* value 99, which is not in Discrete\(3\)"),
        (Discrete(3), [0.5], "value 0.5"),
        (BYTES, [[0.2, 0.9]], "value 0.2"),
        (UNIT, [[0, np.nan]], "value nan"),
        (Tuple([Discrete(2)] * 2), [(0, 1, 1)], r"\(0, 1, 1\), which is not in Tuple"),
    ],
)
def test_a_policy_refuses_what_its_environment_could_not_show(
    tmp_path, space, observations, message
):
    policy = distjax.load(distjax.train(small(tmp_path, register(Slips, space=space))))
    for method in (policy.act, policy.q_values):
        with pytest.raises(ValueError, match=message):
            method(observations)
