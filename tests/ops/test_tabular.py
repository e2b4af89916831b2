import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from distjax.ops.distances import quantile_projection, wasserstein
from distjax.ops.distribution import Distribution
from distjax.ops.tabular import (
    TabularMDP,
    TabularStep,
    bellman_operator,
    categorical_td_update,
    quantile_td_update,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

STATES, ACTIONS, OUTCOMES, ATOMS = 4, 2, 3, 5
GAMMA = 0.9
back_up = jax.jit(bellman_operator)


def random_problem(rng):
    shape = STATES, ACTIONS, OUTCOMES
    mdp = TabularMDP(
        rng.dirichlet(np.ones(OUTCOMES), shape[:2]),
        rng.normal(size=shape),
        np.full(shape, GAMMA),
        rng.integers(STATES, size=shape),
    )
    return mdp, rng.dirichlet(np.ones(ACTIONS), STATES)


def random_returns(rng):
    shape = STATES, ACTIONS
    return Distribution(rng.normal(size=(*shape, ATOMS)), rng.dirichlet(np.ones(ATOMS), shape))


def projected(returns, n):
    return Distribution.uniform(quantile_projection(returns.locations, n, returns.weights))


@given(st.integers(0, 10_000))
def test_the_operator_keeps_mass_and_backs_up_the_mean(seed):
    rng = np.random.default_rng(seed)
    (mdp, policy), returns = random_problem(rng), random_returns(rng)
    locations, weights = map(np.asarray, back_up(returns, mdp, policy))
    values = (policy * (returns.locations * returns.weights).sum(-1)).sum(-1)
    expected = (mdp.probs * (mdp.rewards + GAMMA * values[mdp.next_states])).sum(-1)
    assert_allclose(weights.sum(-1), 1, rtol=1e-5)
    assert_allclose((locations * weights).sum(-1), expected, atol=1e-5)


@jax.jit
def contraction_ratios(first, second, mdp, policy):
    """In the maximal W₁, W₂ and W∞ for T, then in the maximal W∞ for ΠT (Zhou et al., lemma 1)."""

    def maximal(a, b, p):
        return wasserstein(a.locations, b.locations, p, a.weights, b.weights).max()

    after = [bellman_operator(returns, mdp, policy) for returns in (first, second)]
    cases = [(after, 1), (after, 2), (after, np.inf), ([projected(z, 7) for z in after], np.inf)]
    return jnp.stack([maximal(*pair, p) / maximal(first, second, p) for pair, p in cases])


@given(st.integers(0, 10_000))
def test_the_operator_contracts_by_gamma_and_a_shift_attains_it(seed):
    rng = np.random.default_rng(seed)
    problem, first, second = random_problem(rng), random_returns(rng), random_returns(rng)
    assert np.max(np.asarray(contraction_ratios(first, second, *problem))) <= GAMMA + 1e-5
    shifted = Distribution(first.locations + 1, first.weights)
    assert_allclose(contraction_ratios(first, shifted, *problem), GAMMA, rtol=1e-4)


def test_the_fixed_point_is_not_the_projected_truth():
    """Two Bernoulli(0.4) rewards in a row contradict eq. 16 of Zhou et al."""
    probs, rewards = np.tile([0.6, 0.4], (2, 1, 1)), np.tile([0, 1], (2, 1, 1))
    mdp = TabularMDP(probs, rewards, [[[GAMMA] * 2], [[0, 0]]], np.ones((2, 1, 2), int))

    @jax.jit
    def medians():
        truth = iterate = Distribution.uniform(np.zeros((2, 1, 1)))
        for _ in range(2):  # the length of an episode, so both are final
            truth = bellman_operator(truth, mdp, np.ones((2, 1)))
            iterate = projected(bellman_operator(iterate, mdp, np.ones((2, 1))), 1)
        return iterate.locations[0, 0, 0], projected(truth, 1).locations[0, 0, 0]

    assert_allclose(medians(), [0, 0.9])


def learn(update, table):
    """State 0 pays 1 and leads, with γ = ½, to state 1, which pays 4 with probability ¼, else 0."""
    state = np.arange(8000) % 2
    reward = np.where(state, 4.0 * (np.random.default_rng(0).random(8000) < 0.25), 1)
    steps = TabularStep(state, reward, 0.5 * (1 - state), np.ones_like(state))
    step_sizes = np.geomspace(0.3, 0.001, 8000)
    return jax.lax.scan(lambda table, x: (update(table, *x), None), table, (steps, step_sizes))[0]


def test_categorical_td_learns_the_distribution():
    def update(table, step, step_size):
        return categorical_td_update(table, step, np.arange(5), step_size)

    expected = [[0, 0.75, 0, 0.25, 0], [0.75, 0, 0, 0, 0.25]]
    assert_allclose(learn(update, np.full((2, 5), 0.2)), expected, atol=0.04)


def test_quantile_td_learns_the_quantiles():
    table = learn(quantile_td_update, np.zeros((2, 4)))
    assert_allclose(table, [[1, 1, 1, 3], [0, 0, 0, 4]], atol=0.05)
