"""λ-returns, against rlax and against the exact mixture."""

import jax
import numpy as np
import pytest
import rlax

from distjax import Distribution, distributional_lambda_return, lambda_return, wasserstein

rng = np.random.default_rng(0)
T, N, LAM = 6, 5, 0.7
REWARDS, LOCATIONS = rng.normal(size=T), 3 * rng.normal(size=(T, N))
DISCOUNTS = np.array([0.9, 0.9, 0, 0.9, 0.9, 0.9])
TRUNCATED = np.arange(T) == 3


def exact_mixture(weights, t):
    """The atoms and the probabilities of Gₜ."""
    atoms, chances = LOCATIONS[t], weights[t] / weights[t].sum()
    if t < T - 1 and not TRUNCATED[t]:
        later, later_chances = exact_mixture(weights, t + 1)
        atoms = np.concatenate([atoms, later])
        chances = np.concatenate([(1 - LAM) * chances, LAM * later_chances])
    return REWARDS[t] + DISCOUNTS[t] * atoms, chances


def test_it_agrees_with_rlax():
    expected = rlax.lambda_returns(REWARDS, DISCOUNTS, LOCATIONS[:, 0], LAM)
    found = lambda_return(REWARDS, DISCOUNTS, LOCATIONS[:, 0], LAM)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_truncation_bootstraps_and_an_ending_does_not():
    rewards, values = [1, 10, 100], [2, 4, 8]
    assert lambda_return(rewards, [0.5] * 3, values, 1).tolist() == [32, 62, 104]
    assert lambda_return(rewards, [0.5] * 3, values, 1, [0, 1, 0]).tolist() == [7, 12, 104]
    assert lambda_return(rewards, [0.5, 0, 0.5], values, 1).tolist() == [6, 10, 104]


@pytest.mark.parametrize(
    "weights", [np.ones((T, N)), rng.random((T, N)) ** 3], ids=["equal", "not"]
)
def test_the_atoms_are_drawn_from_the_exact_mixture(weights):
    def draw(key):
        following = Distribution(LOCATIONS, weights)
        return distributional_lambda_return(key, REWARDS, DISCOUNTS, following, LAM, TRUNCATED)

    drawn = jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 4000))
    assert np.allclose(drawn.weights, 1 / N)
    means = lambda_return(
        REWARDS, DISCOUNTS, Distribution(LOCATIONS, weights).mean(), LAM, TRUNCATED
    )
    np.testing.assert_allclose(drawn.mean().mean(axis=0), means, atol=0.03)
    for t in (0, 3, 4):
        atoms, chances = exact_mixture(weights, t)
        assert wasserstein(drawn.locations[:, t].ravel(), atoms, 1, None, chances) < 0.03


def test_shapes_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match=r"discounts \[2\]"):
        lambda_return([1, 2, 3], [1, 1], [0, 0, 0], 0.5)
    with pytest.raises(ValueError, match=r"next_distributions \[2, 4\]"):
        following = Distribution.uniform(np.zeros((2, 4)))
        distributional_lambda_return(jax.random.key(0), [1, 2, 3], [1, 1, 1], following, 0.5)
