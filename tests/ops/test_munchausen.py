import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp

import distjax
from distjax import Distribution, Step

munchausen_target = jax.jit(distjax.munchausen_target)

B, A, K = 6, 3, 5
rng = np.random.default_rng(0)
Q, NEXT = 0.05 * rng.normal(size=(B, A)), 0.1 * rng.normal(size=(B, A, K))
Q[0] = [0, 5, 5]  # far enough behind to be clipped
STEP = Step(np.arange(B) % A, rng.normal(size=B), np.array([0.9, 0, 0.5, 0.9, 0.9, 0]))


def bonus(alpha=0.9, tau=0.03):
    return alpha * np.clip(tau * log_softmax(Q / tau, axis=1)[np.arange(B), STEP.action], -1, 0)


@pytest.mark.parametrize(("alpha", "tau"), [(0.9, 0.03), (0.3, 1.0)])
def test_quantiles_follow_the_formula(alpha, tau):
    log_pi = log_softmax(NEXT.mean(-1) / tau, axis=1)
    expected = np.zeros((B, K))
    for b, a in np.ndindex(B, A):
        expected[b] += STEP.discount[b] * np.exp(log_pi[b, a]) * (NEXT[b, a] - tau * log_pi[b, a])
    expected += (STEP.reward + bonus(alpha, tau))[:, None]
    target = munchausen_target(Q, STEP, Distribution.uniform(NEXT), alpha=alpha, temperature=tau)
    assert bonus(alpha, tau)[0] == -alpha
    assert_allclose(target.locations, expected, atol=1e-5)
    assert_allclose(target.weights, 1 / K, rtol=1e-5)


def test_a_fixed_support_gives_the_mixture_whose_mean_is_the_soft_value():
    support, weights = np.linspace(-0.2, 0.2, K), rng.dirichlet(np.ones(K), (B, A))
    following = Distribution(np.broadcast_to(support, weights.shape), weights)
    target, means = munchausen_target(Q, STEP, following), weights @ support
    policy = np.exp(log_softmax(means / 0.03, axis=1))
    soft_value = 0.03 * logsumexp(means / 0.03, axis=1)
    assert_allclose(target.weights, np.einsum("ba,bak->bk", policy, weights), atol=1e-5)
    assert_allclose(target.mean(), STEP.reward + bonus() + STEP.discount * soft_value, atol=1e-5)


def test_learnt_locations_with_learnt_weights_keep_the_soft_value_as_their_mean():
    weights = rng.dirichlet(np.full(K, 0.5), (B, A))
    target = munchausen_target(Q, STEP, Distribution(NEXT, weights))
    soft_value = 0.03 * logsumexp((weights * NEXT).sum(-1) / 0.03, axis=1)
    assert target.locations.shape == target.weights.shape == (B, K)
    assert_allclose(target.mean(), STEP.reward + bonus() + STEP.discount * soft_value, atol=1e-5)


def test_a_fixed_support_moves_as_a_whole_even_where_it_has_no_mass():
    following = Distribution(*np.array([[[0, 1, 2], [0, 1, 2]], [[0.9, 0.1, 0], [0.2, 0.8, 0]]]))
    target = munchausen_target([0, 0], Step(0, 0, 1), following, alpha=0, temperature=1)
    policy = np.exp(log_softmax([0.1, 0.8]))
    assert_allclose(target.locations, np.arange(3) - policy @ np.log(policy), rtol=1e-5)


def test_large_values_stay_finite_and_no_gradient_flows():
    def total(q, following):
        step = Step(0, 1.0, 0.5)
        return munchausen_target(q, step, Distribution.uniform(following)).locations.sum()

    q, following = np.float32([1e4, -1e4]), np.float32([[1e4], [-1e4]])
    value, grads = jax.jit(jax.value_and_grad(total, (0, 1)))(q, following)
    assert value == 5001
    assert not any(np.any(grad) for grad in grads)
