"""What every back end promises. Action 1 ends a game soon: it serves, or topples the pole."""

from functools import partial

import numpy as np
import pytest

from distjax.config.settings import EnvironmentSettings
from distjax.envs import open_stream

CASES = {"envpool": ("Breakout", 280), "ale": ("Breakout", 280), "gymnasium": ("CartPole-v1", 30)}
SEEDS = (11, 2**31 - 2)


@pytest.fixture(scope="module", params=CASES)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def run(play, backend):
    return partial(play, CASES[backend][0], backend=backend)


@pytest.fixture(scope="module")
def games(run, backend):
    return run([1] * CASES[backend][1], SEEDS)


@pytest.fixture(scope="module")
def length(games):
    return int(games.terminated[:, 0].argmax())


def test_a_first_step_follows_each_last_one(games):
    assert games.terminated.sum(axis=0).min() >= 2
    assert games.first[0].all()
    np.testing.assert_array_equal(games.first[1:], games.terminated[:-1])
    assert not games.truncated.any()
    for flags in (games.reward, games.terminated, games.life_lost):
        assert not flags[games.first].any()


def test_a_seed_alone_decides_the_play_and_the_action_after_an_end_is_ignored(run, games):
    actions = np.where(games.terminated[:-1, 1], 0, 1)
    alone = run(actions, SEEDS[1:])
    for field, expected in zip(alone, games, strict=True):
        np.testing.assert_array_equal(field[:, 0], expected[:, 1])


def test_seeds_and_successive_episodes_differ(games, length):
    assert not np.array_equal(games.frame[:9, 0], games.frame[:9, 1])
    assert not np.array_equal(games.frame[:9, 0], games.frame[length + 1 : length + 10, 0])


def test_the_cap_truncates_on_the_true_frame(run, games, length):
    cap = length - 1
    capped = run([1] * (cap + 4), SEEDS[:1], max_steps=cap)
    assert np.flatnonzero(capped.truncated).tolist() == [cap]
    assert np.flatnonzero(capped.first).tolist() == [0, cap + 1]
    assert not capped.terminated.any()
    np.testing.assert_array_equal(capped.frame[: cap + 1, 0], games.frame[: cap + 1, 0])
    np.testing.assert_array_equal(capped.frame[cap + 1 :, 0], games.frame[length + 1 :, 0][:4])


def test_a_game_that_ends_on_the_cap_is_terminated(run, length):
    capped = run([1] * (length + 2), SEEDS[:1], max_steps=length)
    assert np.flatnonzero(capped.terminated).tolist() == [length]
    assert np.flatnonzero(capped.first).tolist() == [0, length + 1]
    assert not capped.truncated.any()


def test_one_environment_at_its_cap_leaves_the_others_alone(run, games, length):
    # The second environment idles at first, so that it is still playing when the first ends.
    actions = np.ones((length + 8, 2), np.int32)
    actions[: length // 3, 1] = 0
    capped = run(actions, SEEDS, max_steps=length + 2)
    assert np.flatnonzero(capped.truncated[:, 1]).tolist() == [length + 2]
    for field, expected in zip(capped, games, strict=True):
        np.testing.assert_array_equal(field[:, 0], expected[: length + 9, 0])


def test_arrays_are_fresh_and_of_one_type(backend):
    with open_stream(
        CASES[backend][0], EnvironmentSettings(backend=backend, max_steps=3), [1]
    ) as stream:
        steps = [stream.reset()]
        for _ in range(6):
            stream.send([1])
            steps.append(stream.recv())
        stream.send([1])
        steps.append(stream.reset())
    assert [bool(step.first[0]) for step in steps] == [1, 0, 0, 0, 1, 0, 0, 1]
    for step in steps:
        assert [array.dtype for array in step] == [stream.spec.dtype, "float32", *["bool"] * 4]
        assert [array.shape for array in step] == [(1, *stream.spec.shape), *[(1,)] * 5]
    arrays = [array for step in steps for array in step]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_misuse_is_refused_and_nothing_is_printed(backend, capfd):
    with open_stream(
        CASES[backend][0], EnvironmentSettings(backend=backend, max_steps=9), [1]
    ) as stream:
        with pytest.raises(RuntimeError, match="must follow reset"):
            stream.send([0])
        stream.reset()
        with pytest.raises(RuntimeError, match="must follow send"):
            stream.recv()
        for actions in ([-1], [stream.spec.num_actions], [2**32], [0.0], [0, 0], 0):
            with pytest.raises(ValueError, match="actions must be"):
                stream.send(actions)
        stream.send([0])
    stream.close()
    with pytest.raises(RuntimeError, match="closed"):
        stream.reset()
    assert capfd.readouterr() == ("", "")
