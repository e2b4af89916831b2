"""Each explorer against the chances that its formula gives."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.agents.exploration.base import Greedy
from distjax.agents.exploration.boltzmann import Boltzmann
from distjax.agents.exploration.dltv import DLTV
from distjax.agents.exploration.epsilon import EpsilonGreedy, HeldEpsilonGreedy
from distjax.agents.exploration.thompson import Thompson
from distjax.agents.schedule import Ramp

KEY = jax.random.PRNGKey(0)


def inputs(locations, weights=None, envs=1, key=KEY):
    locations = jnp.tile(jnp.float32(locations), (envs, 1, 1))
    weights = jnp.broadcast_to(jnp.float32(weights or 1 / locations.shape[-1]), locations.shape)
    returns = distjax.Distribution(locations, weights)
    return distjax.ExplorerInputs(returns, returns.mean(), None, None, None, 0.0, key)


def shares(explorer, *table):
    envs = 40_000
    choose = jax.jit(
        lambda: explorer.choose(inputs(*table, envs=envs), explorer.init(KEY, envs, 0))
    )
    return np.bincount(choose()[0], minlength=len(table[0])) / envs


def constant(epsilon):
    return Ramp(epsilon, epsilon, 0.0, 1.0)


def test_epsilon_greedy_is_mixed_with_any_other_explorer():
    table = [[0], [math.log(3)], [-99]]
    found = shares(EpsilonGreedy(constant(0.3), Greedy()), table)
    np.testing.assert_allclose(found, [0.1, 0.8, 0.1], atol=0.01)
    found = shares(EpsilonGreedy(constant(0.6), Boltzmann(1)), table)
    np.testing.assert_allclose(found, [0.3, 0.5, 0.2], atol=0.01)


@pytest.mark.parametrize(("temperature", "second"), [(1, 0.75), (0.5, 0.9), (1e-9, 1)])
def test_boltzmann_draws_from_the_softmax(temperature, second):
    found = shares(Boltzmann(temperature), [[1000], [1000 + math.log(3)]])
    np.testing.assert_allclose(found, [1 - second, second], atol=0.01)


def test_thompson_takes_each_action_as_often_as_it_is_best_and_splits_ties():
    found = shares(Thompson(), [[0, 5], [1, 1], [1, 1]], [[0.8, 0.2], [1, 0], [0.5, 0.5]])
    np.testing.assert_allclose(found, [0.2, 0.4, 0.4], atol=0.01)


@pytest.mark.parametrize(("bonus", "action"), [(0, 1), (0.88, 1), (0.89, 0)])
def test_dltv_adds_the_root_of_the_upper_variance(bonus, action):
    table = inputs([[0, 1, 3, 7], [4, 4, 4, 4]])  # means 2.75 and 4; σ₊² 2 and 0
    assert DLTV(bonus / float(distjax.dltv_schedule(1, 0))).choose(table, None)[0] == action


def test_each_environment_holds_its_random_action_and_their_share_is_epsilon():
    def play(epsilon):
        explorer = HeldEpsilonGreedy(constant(epsilon), Greedy(), 8)
        table = inputs(-np.arange(5000)[:, None], envs=5)

        def step(state, key):
            return explorer.choose(table._replace(key=key), state)[::-1]

        return jax.lax.scan(step, explorer.init(KEY, 5, None), jax.random.split(KEY, 8000))[1]

    actions = np.asarray(play(1.0))
    for env, hold in enumerate([8, 4, 2, 1, 8]):
        assert np.diff(np.flatnonzero(np.diff(actions[:, env])))[:3].tolist() == [hold] * 3
    assert (actions[:, 0] != actions[:, 4]).mean() > 0.99
    np.testing.assert_allclose((play(0.3) > 0).mean(axis=0), 0.3, atol=0.05)


@pytest.mark.parametrize("random_warmup", [True, False])
def test_dltv_tries_every_action_in_the_warm_up_outside_atari(random_warmup):
    settings = {} if random_warmup else {"policy.random_warmup": False}
    config = distjax.configure("qr-dqn-dltv", settings, env="CartPole-v1")
    agent, key = distjax.make_agent(config, distjax.Spec((4,), 2)), jax.random.PRNGKey(0)
    act, params = jax.jit(agent.act), jax.jit(agent.init)(key).params
    tried = [len(set(act(params, np.zeros((64, 4)), key, steps).tolist())) for steps in (500, 1100)]
    assert tried == [1 + random_warmup, 1]
