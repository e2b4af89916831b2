import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distjax import Arrival, ConfigError, Replay, Spec
from distjax.experience import frames, sum_tree
from distjax.experience.priorities import importance_weights

STACKED = Spec(shape=(1,), num_actions=99, stack=4)
ALMOST_ONE = np.nextafter(np.float32(1), 0)
GRID = np.linspace(0, ALMOST_ONE, 200, dtype=np.float32)


@functools.cache
def jitted(replay):
    return jax.jit(replay.add), jax.jit(replay.observation), jax.jit(replay.find)


def filled(replay, steps):
    """Frame and action t are the number t. A step is (reward, first, terminal)."""
    state = replay.init()
    for t, (reward, first, terminal) in enumerate(steps):
        fields = np.float32([t]), np.int32(t), np.float32(reward), first, terminal
        state = jitted(replay)[0](state, Arrival(*(np.array([x]) for x in fields)))
    return state


def transitions(replay, state):
    """All that can be drawn, as (stack, action, reward, discount, next stack)."""
    sample = jax.device_get(jitted(replay)[2](state, GRID))
    rows = zip(*(x.reshape(len(GRID), -1).tolist() for x in sample.batch[:5]), strict=True)
    return {
        (tuple(stack), *action, *reward, *discount, tuple(following))
        for (stack, action, reward, discount, following), chance in zip(
            rows, sample.probabilities, strict=True
        )
        if chance > 0
    }


def plain(count):
    return [(0, t == 0, False) for t in range(count)]


def test_no_window_crosses_the_write_head():
    replay = Replay(STACKED, capacity=8, n=2)
    stacks = {row[0] for row in transitions(replay, filled(replay, plain(11)))}
    assert stacks == {(3, 4, 5, 6), (4, 5, 6, 7), (5, 6, 7, 8)}


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ([(10, False, False), (100, False, False)], (31, 0.125, (0, 1, 2, 3))),
        ([(10, False, True), (100, True, False)], (6, 0, (0, 0, 1, 2))),
        ([(10, False, False), (100, True, False)], (6, 0.25, (0, 0, 1, 2))),
        ([(10, False, True), (100, False, False)], (6, 0, (0, 0, 1, 2))),
    ],
    ids=["going on", "terminated", "truncated", "lost life"],
)
def test_n_step_returns_end_with_the_episode(ending, expected):
    replay = Replay(STACKED, capacity=16, n=3, gamma=0.5)
    state = filled(replay, [(0, True, False), (1, False, False), *ending])
    assert transitions(replay, state) == {((0, 0, 0, 0), 1, *expected)}


def test_eight_actions_give_eight_transitions_one_of_them_terminal():
    replay = Replay(STACKED, capacity=16, gamma=0.5)
    rows = transitions(replay, filled(replay, [*plain(8), (0, False, True), (0, True, False)]))
    assert sorted((row[1], row[3]) for row in rows) == [(a, 0.5 * (a < 8)) for a in range(1, 9)]


@given(
    st.lists(st.lists(st.sampled_from("----elt"), min_size=2, max_size=2), max_size=40),
    st.sampled_from([1, 3]),
)
def test_it_agrees_with_lists(script, n):
    """Two environments whose steps end an episode (e), lose a life (l) or are truncated (t)."""
    replay = Replay(STACKED, capacity=24, envs=2, n=n, gamma=0.5)
    add, observation, _ = jitted(replay)
    state, logs = replay.init(), [[], []]
    for t, events in enumerate(script):
        for env, (log, event) in enumerate(zip(logs, events, strict=True)):
            first, frame = not log or log[-1]["event"] in "et", 100 * env + t
            stack = (frame,) * 4 if first else (*log[-1]["stack"][1:], frame)
            log.append({"stack": stack, "first": first, "event": "-" if first else event})
        newest = [log[-1] for log in logs]
        arrival = Arrival(
            np.float32([step["stack"][-1:] for step in newest]),
            np.int32([t, t]),
            np.float32([t, -t]),
            np.array([step["first"] for step in newest]),
            np.array([step["event"] in "el" for step in newest]),
        )
        state = add(state, arrival)
        assert observation(state)[..., 0].tolist() == [list(step["stack"]) for step in newest]

    expected = set()
    for sign, log in zip((1, -1), logs, strict=True):
        for t in range(max(0, len(log) - replay.rows + 3), len(log) - n):
            if log[t]["event"] in "et":
                continue
            end = next(k for k in range(t + 1, t + n + 1) if log[k]["event"] != "-" or k == t + n)
            reward = sum(sign * k * 0.5 ** (k - t - 1) for k in range(t + 1, end + 1))
            discount = 0 if log[end]["event"] in "el" else 0.5 ** (end - t)
            expected.add((log[t]["stack"], t + 1, reward, discount, log[end]["stack"]))
    assert transitions(replay, state) == expected


def test_the_ends_of_the_unit_interval_find_written_slots():
    tree = sum_tree.assign(
        sum_tree.from_masses(jnp.zeros(8)), jnp.array([2, 3, 5]), jnp.array([0.1, 0.2, 0.3])
    )
    assert sum_tree.find(tree, jnp.array([0, ALMOST_ONE, 1]))[0].tolist() == [2, 5, 5]


@given(st.integers(0, 2**31))
def test_only_slots_with_mass_are_found_and_each_in_its_place(seed):
    rng = np.random.default_rng(seed)
    slots = np.sort(rng.choice(40_000, 50, replace=False))
    masses = np.float32(10 ** rng.uniform(-8, 4, 50))
    tree = jax.jit(sum_tree.assign)(sum_tree.from_masses(jnp.zeros(40_000)), slots, masses)
    found, found_masses = jax.jit(sum_tree.find)(tree, GRID)
    index = np.searchsorted(slots, found)
    np.testing.assert_array_equal(slots[index], found)
    np.testing.assert_array_equal(masses[index], found_masses)
    edges = np.r_[0, np.cumsum(masses, dtype=float)] / masses.sum(dtype=float)
    assert ((edges[index] - 1e-6 <= GRID) & (edges[index + 1] + 1e-6 >= GRID)).all()


def test_importance_weights():
    weights = importance_weights(jnp.array([0.1, 0.2, 0.3, 0.4]), 0.5)
    np.testing.assert_allclose(weights, [1, 0.7071, 0.5774, 0.5], atol=1e-4)


def test_priorities_set_the_chances_and_a_new_transition_gets_the_largest():
    replay = Replay(STACKED, capacity=16, priority=0.5)
    state = filled(replay, plain(5))
    slots, values = jnp.array([0, 1, 2, 2, 3, 9]), jnp.array([4, 0, 16, 1, jnp.nan, 81])
    state = state._replace(priorities=replay.reprioritise(state.priorities, slots, values))
    state = replay.add(state, Arrival(*(np.zeros(1, t) for t in ("f", "i", "f", bool, bool))))
    masses = [2, 1e-4, 4, 1, 4]
    np.testing.assert_allclose(state.priorities.tree[0][0, :10], masses + [0] * 5, rtol=1e-5)
    sample = replay.sample(state, jax.random.PRNGKey(0), 110, beta=1.0)
    np.testing.assert_allclose(np.bincount(sample.slots), 10 * np.array(masses), atol=1)
    np.testing.assert_allclose(sample.batch.weight, 1 / np.take(masses, sample.slots), rtol=1e-5)


def test_an_empty_replay_gives_weights_of_zero():
    replay = Replay(STACKED, capacity=16)
    assert replay.sample(replay.init(), jax.random.PRNGKey(0), 3).batch.weight.tolist() == [0] * 3


def test_too_small_a_capacity_is_refused():
    with pytest.raises(ConfigError, match="at least 128"):
        Replay(STACKED, capacity=100, envs=16, n=3)


@pytest.mark.slow
def test_a_frame_past_two_gigabytes_reads_back():
    spec, rows = Spec((84, 84), 2, "image", "uint8", stack=4), 19_100
    ring = jax.jit(frames.empty_ring, static_argnums=(0, 1, 2))(spec, rows, 16)
    assert ring.frames.size > 2**31
    frame = np.random.default_rng(0).integers(256, size=(16, 84, 84), dtype=np.uint8)
    push = jax.jit(frames.push, donate_argnums=0)
    ring = push(ring._replace(clock=jnp.int32(rows - 1)), frame, np.ones(16, bool))
    np.testing.assert_array_equal(jax.jit(frames.newest, static_argnums=1)(ring, spec)[:, 3], frame)


def test_an_atari_frame_fills_whole_tiles_and_comes_back_without_the_padding():
    replay = Replay(Spec((84, 84), 2, "image", "uint8", stack=4), 40, envs=2)
    frame = np.random.default_rng(0).integers(256, size=(2, 84, 84), dtype=np.uint8)
    arrival = Arrival(frame, *np.zeros((2, 2), int), *np.zeros((2, 2), bool))
    state = replay.add(replay.init(), arrival)
    assert state.ring.frames.shape[-1] == 56 * 128
    np.testing.assert_array_equal(replay.observation(state)[:, -1], frame)
    for bad in (frame / 255, frame[:, :80]):
        with pytest.raises(ValueError, match=r"must be uint8 of shape \[2, 84, 84\]"):
            replay.add(state, arrival._replace(frame=bad))


def test_a_return_ends_once_its_rewards_have_varied_by_the_limit():
    """The rewards are 0, 9 and 99 away from the mean of the batch's first rewards."""
    replay = Replay(Spec((1,), 2), capacity=8, n=3, gamma=0.5)
    state = replay.init()
    for time, reward in enumerate([0, 1, 10, 100]):
        flags = np.array([time == 0]), np.array([False])
        state = jax.jit(replay.add)(
            state, Arrival(np.float32([[time]]), np.int32([0]), np.float32([reward]), *flags)
        )
    draw = jax.jit(lambda limit: replay.sample(state, jax.random.PRNGKey(0), 1, limit=limit).batch)
    found = [
        (x.reward.item(), x.discount.item(), x.next_observation.item())
        for x in map(draw, (-1.0, 0.0, 8.0, 9.0))
    ]
    assert found == [(1, 0.5, 1), (6, 0.25, 2), (6, 0.25, 2), (31, 0.125, 3)]
