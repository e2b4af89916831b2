"""Weights are relative: an atom of weight 2 is the same as two atoms of weight 1."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import distjax
from distjax import Distribution

pytestmark = pytest.mark.usefixtures("quick_compilation")

LOCATIONS, COUNTS = np.float32([-1, 0.5, 2, 7]), np.array([1, 4, 2, 1])
COIN = distjax.TabularMDP([[[0.5, 0.5]]], [[[0, 1]]], [[[0.5, 0.5]]], [[[0, 0]]])


def expand(distribution, axes=1):
    return jax.tree.map(lambda x: jnp.expand_dims(x, tuple(range(axes))), distribution)


def moments(distribution):
    """Plain sums, which hold only if the weights that a function returns sum to 1."""
    return [jnp.sum(distribution.weights * distribution.locations**k) for k in range(3)]


def head_loss(head):
    raw = np.linspace(-1, 1, head.outputs, dtype=np.float32)[None]

    def loss(d):
        taus = head.taus(None, 1, "prediction", distjax.Risk())
        return head.loss(distjax.Prediction(raw, head.distribution(raw), taus), expand(d)).values

    return loss


def munchausen(d):
    """The second action's weights have another sum, which must not favour it."""
    both = Distribution(
        jnp.stack([d.locations, -d.locations]), jnp.stack([d.weights, d.weights[0] * d.weights])
    )
    return moments(distjax.munchausen_target([0, 1], distjax.Step(0, 1, 0.5), both, temperature=2))


FUNCTIONS = {
    "mean": Distribution.mean,
    "normalised": lambda d: moments(d.normalised()),
    "cvar:1": distjax.Risk.parse("cvar:1").value,
    "cvar:0.999": distjax.Risk.parse("cvar:0.999").value,
    "variance": lambda d: distjax.left_truncated_variance(*d),
    "target": lambda d: moments(distjax.bellman_target(1, 0.5, d)),
    "munchausen": munchausen,
    "operator": lambda d: moments(distjax.bellman_operator(expand(d, 2), COIN, [[1]])),
    "quantile loss": lambda d: distjax.quantile_huber_loss([1], [0.3], d.locations, 1, d.weights),
    "wasserstein": lambda d: distjax.wasserstein(d.locations, [0, 1], x_weights=d.weights),
    "cramer": lambda d: distjax.cramer(d.locations, [0, 1], x_weights=d.weights),
    "quantile projection": lambda d: distjax.quantile_projection(d.locations, 3, d.weights),
    "scalar head": head_loss(distjax.ScalarHead()),
    "categorical head": head_loss(distjax.CategoricalHead(5)),
    "quantile head": head_loss(distjax.QuantileHead(5)),
    "non-crossing head": head_loss(distjax.NonCrossingHead(5)),
}


@functools.cache
def results(name):
    """For repeated atoms, for the counts times three scales, and for zeros; compiled once."""

    def both(repeated, weights):
        function = FUNCTIONS[name]
        weighted = jax.vmap(lambda w: jnp.asarray(function(Distribution(LOCATIONS, w))))(weights)
        return jnp.asarray(function(Distribution.uniform(repeated))), weighted

    scaled = np.outer([1, 1 / 8, 0.003, 0], COUNTS)
    expected, (*weighted, zeros) = jax.device_get(
        jax.jit(both)(np.repeat(LOCATIONS, COUNTS), scaled)
    )
    return expected, weighted, zeros


@pytest.mark.parametrize("name", FUNCTIONS)
def test_weights_of_any_sum_count_like_repeated_atoms(name):
    expected, weighted, _ = results(name)
    assert np.isfinite(expected).all()
    assert_allclose(weighted, [expected] * 3, rtol=1e-5)


def test_by_hand():
    assert distjax.Risk.parse("cvar:1").value(Distribution([1, 3], [1, 1])) == 2
    assert distjax.left_truncated_variance([0, 1, 2, 10], [1] * 4) == 8


@pytest.mark.parametrize("name", ["mean", "cvar:0.999", "variance", "quantile loss", "wasserstein"])
def test_weights_that_are_all_zero_give_nan(name):
    assert np.isnan(results(name)[2])
