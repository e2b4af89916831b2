import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from distjax.config.settings import EnvironmentSettings
from distjax.envs import describe, open_stream


def test_the_stream_is_gymnasiums_own_play(play):
    steps = play("CartPole-v1", [1] * 5, [7])
    env = gymnasium.make("CartPole-v1")
    expected = [env.reset(seed=7)[0], *(env.step(1)[0] for _ in range(5))]
    np.testing.assert_array_equal(steps.frame[:, 0], expected)
    assert steps.reward[:, 0].tolist() == [0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("space", "kind", "dtype", "scale", "channels_first"),
    [
        (Box(-1, 1, (), np.float64), "vector", "float32", 1, False),
        (Box(-np.inf, np.inf, (3,), np.float64), "vector", "float32", 1, False),
        (Box(-np.inf, np.inf, (8, 6)), "vector", "float32", 1, False),
        (Box(0, 1, (2, 3, 2)), "vector", "float32", 1, False),
        (Box(0, 1, (5, 5, 5, 5)), "vector", "float32", 1, False),
        (Box(-300, 300, (4,), np.int64), "vector", "float32", 1, False),
        (Box(0, 255, (16,), np.uint8), "vector", "uint8", 1 / 255, False),
        (Box(0, 255, (12, 10), np.uint8), "image", "uint8", 1 / 255, False),
        (Box(0, 255, (12, 10, 3), np.int64), "image", "uint8", 1 / 255, False),
        (Box(0, 255, (3, 12, 10), np.uint8), "image", "uint8", 1 / 255, True),
        (Box(0, 1, (10, 10, 4), bool), "image", "uint8", 1, False),
        (Box(0, 1, (7, 7, 20), np.uint8), "image", "uint8", 1, False),
        (Box(0, 1, (20, 7, 7)), "image", "float32", 1, True),
        (Box(0, 255, (12, 10, 1), np.float64), "image", "float32", 1 / 255, False),
    ],
)
def test_boxes(register, play, space, kind, dtype, scale, channels_first):
    space.seed(0)
    observations = [space.sample() for _ in range(3)]
    name = register(observation_space=space, observations=observations)
    spec = describe(name, EnvironmentSettings()).spec
    assert (spec.shape, spec.kind, spec.dtype) == (space.shape, kind, dtype)
    assert (spec.scale, spec.channels_first) == (scale, channels_first)
    frames = play(name, [0, 0]).frame[:, 0]
    assert frames.dtype == dtype
    np.testing.assert_array_equal(frames, np.float32(observations))


@pytest.mark.parametrize(
    ("space", "observation", "frame"),
    [
        (Tuple([Discrete(3, start=1), Discrete(2)]), (3, 0), [0, 0, 1, 1, 0]),
        (Dict(a=Box(-1, 1, (1,)), b=Discrete(2)), {"b": 1, "a": np.float32([-0.5])}, [-0.5, 0, 1]),
        (MultiDiscrete([2, 3]), np.array([1, 0]), [0, 1, 1, 0, 0]),
        (MultiBinary([2, 2]), np.array([[1, 0], [0, 1]]), [1, 0, 0, 1]),
    ],
)
def test_composite_observations_are_flattened(register, play, space, observation, frame):
    name = register(observation_space=space, observations=[observation] * 2)
    spec = describe(name, EnvironmentSettings()).spec
    assert (spec.kind, spec.shape) == ("vector", (len(frame),))
    assert play(name, [0]).frame[:, 0].tolist() == [frame, frame]


def test_discrete_spaces_that_do_not_start_at_zero(register, play):
    name = register(
        observation_space=Discrete(3, start=-1),
        observations=[-1, 0, 1],
        action_space=Discrete(2, start=5),
    )
    spec = describe(name, EnvironmentSettings()).spec
    assert (spec.kind, spec.categories, spec.first_category) == ("discrete", 3, -1)
    assert (spec.num_actions, spec.first_action) == (2, 5)
    steps = play(name, [0, 1])
    assert steps.frame[:, 0].tolist() == [-1, 0, 1]
    assert steps.reward[:, 0].tolist() == [0, 5, 6]


def test_a_reused_observation_buffer(register, scripted, play):
    buffer = np.zeros(1, np.float32)

    class Reusing(scripted):
        def step(self, action):
            buffer[:] += 1
            return buffer, 0, False, False, {}

    name = register(Reusing, observation_space=Box(0, 9, (1,)), observations=[np.zeros(1)])
    frames = play(name, [0, 0], (1, 2), backend="gymnasium").frame
    assert frames[1:, :, 0].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("limit", "asked", "cap"), [(None, None, 27_000), (4, None, 4), (4, 2, 2), (4, 6, 6)]
)
def test_the_cap(register, play, limit, asked, cap):
    name = register(observations=[0] * 27_005, limit=limit)
    assert describe(name, EnvironmentSettings(max_steps=asked)).settings.max_steps == cap
    assert np.flatnonzero(play(name, [0] * cap, max_steps=asked).truncated).tolist() == [cap]


def test_an_environment_that_truncates_itself(register, scripted, play):
    name = register(lambda: gymnasium.wrappers.TimeLimit(scripted(), 1))
    steps = play(name, [0, 0, 0])
    assert steps.truncated[:, 0].tolist() == [0, 1, 0, 1]
    assert steps.first[:, 0].tolist() == [1, 0, 1, 0]


def test_every_environment_is_closed_once(register):
    closed = []
    name = register(close=lambda: closed.append(1))
    with open_stream(
        name, EnvironmentSettings(backend="gymnasium", max_steps=5), [1, 2, 3]
    ) as stream:
        pass
    stream.close()
    assert len(closed) == 3


def test_a_module_in_the_working_directory(workdir, play):
    (workdir / "my_lakes.py").write_text(
        "import gymnasium\n"
        "lake = 'gymnasium.envs.toy_text:FrozenLakeEnv'\n"
        "gymnasium.register('Pong-v7', lake, kwargs={'desc': ['SG'], 'is_slippery': False})\n"
    )
    found = describe("my_lakes:pong", EnvironmentSettings())
    assert (found.env, found.settings.backend) == ("my_lakes:Pong-v7", "gymnasium")
    assert play(found.env, [2]).reward[:, 0].tolist() == [0, 1]
