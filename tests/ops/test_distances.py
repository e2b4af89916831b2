import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from distjax.ops.distances import cramer, quantile_projection, wasserstein

pytestmark = pytest.mark.usefixtures("quick_compilation")

distance = jax.jit(wasserstein, static_argnums=2)
project = jax.jit(quantile_projection, static_argnums=1)

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(6, 5)), rng.normal(size=(6, 7))
# Weights in whole 24ths, some zero, so that repeating the atoms gives an exact reference.
X_COUNTS, Y_COUNTS = (rng.multinomial(24, rng.dirichlet(np.ones(n), 6)) for n in (5, 7))


def repeated(locations, counts):
    return np.sort([np.repeat(*row) for row in zip(locations, counts, strict=True)])


@pytest.mark.parametrize("p", [1, 1.5, 200, np.inf])
def test_wasserstein_follows_the_formula_and_is_flat_at_zero(p):
    def both(x, y, x_weights, y_weights):
        return wasserstein(x, y, p, x_weights, y_weights)

    compiled = jax.jit(jax.vmap(jax.value_and_grad(both, range(4))))
    gaps = repeated(X, X_COUNTS) - repeated(Y, Y_COUNTS)
    expected = np.linalg.norm(gaps, p, axis=-1) / 24 ** (1 / p)
    assert_allclose(compiled(X, Y, X_COUNTS / 24, Y_COUNTS / 24)[0], expected, rtol=1e-5)

    # The same distribution in more atoms, whose weights round differently.
    split = X_COUNTS[:, [0, 0, 0, 1, 2, 3, 4]] / [3, 3, 3, 1, 1, 1, 1]
    values, gradients = compiled(X, X[:, [0, 0, 0, 1, 2, 3, 4]], X_COUNTS / 24, split / 24)
    assert_allclose(values, 0, atol=1e-6)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_unweighted_wasserstein_agrees_with_scipy():
    expected = [stats.wasserstein_distance(x, y) for x, y in zip(X, Y, strict=True)]
    assert_allclose(distance(X, Y), expected, rtol=1e-5)


@pytest.mark.parametrize("p", [1, np.inf])
def test_nan_is_not_sorted_away(p):
    x, weights = np.array([[0, np.nan], [0, 1], [0, 1]]), np.array([[1, 1], [np.nan, 1], [1, 1]])
    assert np.isnan(distance(x, np.zeros((3, 1)), p, weights)).tolist() == [True, True, False]


def test_p_below_one_is_refused():
    with pytest.raises(ValueError, match="p must"):
        wasserstein([0], [1], p=0.5)


def test_cramer_agrees_with_scipy_and_is_flat_at_zero():
    rows = X, Y, X_COUNTS, Y_COUNTS
    expected = [stats.energy_distance(*row) / np.sqrt(2) for row in zip(*rows, strict=True)]
    assert_allclose(jax.jit(cramer)(*rows), expected, rtol=1e-5)
    value, gradient = jax.jit(jax.value_and_grad(cramer))(X[0], X[0])
    assert value == 0
    assert not np.any(gradient)


@pytest.mark.parametrize("n", [1, 12])
def test_projection_takes_the_lower_quantile_at_each_midpoint(n):
    atoms = repeated(Y, Y_COUNTS)  # every midpoint falls exactly between two of the 24
    expected = atoms[:, (2 * np.arange(n) + 1) * 12 // n - 1]
    assert_allclose(project(Y, n, Y_COUNTS / 24), expected, rtol=1e-6)
