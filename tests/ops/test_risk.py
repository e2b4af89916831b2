import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from distjax.config.errors import ConfigError
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk

pytestmark = pytest.mark.usefixtures("quick_compilation")

TAUS = (np.arange(4000) + 0.5) / 4000
GRID = np.linspace(0, 1, 2001)
FORMULAS = {
    "neutral": lambda t: t,
    "cvar:0.25": lambda t: 0.25 * t,
    "wang:-0.75": lambda t: stats.norm.cdf(stats.norm.ppf(t) - 0.75),
    "cpw:0.71": lambda t: t**0.71 / (t**0.71 + (1 - t) ** 0.71) ** (1 / 0.71),
    "pow:2": lambda t: t ** (1 / 3),
    "pow:-2": lambda t: 1 - (1 - t) ** (1 / 3),
    "norm:3": lambda t: np.interp(t, stats.irwinhall(3).cdf(3 * GRID), GRID),
    "norm:12": lambda t: np.interp(t, stats.irwinhall(12).cdf(12 * GRID), GRID),
}


@pytest.mark.parametrize("text", FORMULAS)
def test_distortion_and_value_follow_the_formula(text):
    risk, distorted = Risk.parse(text), FORMULAS[text](TAUS)
    actual = np.asarray(jax.jit(risk.distort)(np.r_[0, TAUS, 1]))
    assert_allclose(actual[1:-1], distorted, atol=1e-4)
    assert (actual[0], actual[-1]) == (0, 0.25 if risk.name == "cvar" else 1)
    assert np.diff(actual).min() >= 0

    # Unsorted, with massless atoms far out at both ends.
    returns = Distribution(np.array([3, -1e6, -1, 1e6, 0.5]), np.array([0.3, 0, 0.1, 0, 0.6]))
    quantiles = np.select([distorted <= 0.1, distorted <= 0.7], [-1, 0.5], 3)
    value, gradient = jax.jit(jax.value_and_grad(risk.value))(returns)
    assert_allclose(value, quantiles.mean(), atol=1e-3)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("text", ["cvar:0.25", "norm:3"])
def test_samples_have_the_distorted_quantiles(text):
    draws = jax.jit(Risk.parse(text).sample, static_argnums=1)(jax.random.key(0), (100, 200))
    assert draws.shape == (100, 200)
    levels = np.array([0.1, 0.5, 0.8])
    assert_allclose(np.quantile(draws, levels), FORMULAS[text](levels), atol=0.01)


def test_measures_are_values():
    assert {Risk.parse("CVaR(0.25)"), Risk("cvar", 0.25)} == {Risk.parse("cvar:0.25")}
    identities = "neutral", "cvar:1", "wang:0", "cpw:1", "pow:0", "norm:1"
    assert all(Risk.parse(text).is_neutral for text in identities)
    assert not any(Risk.parse(text).is_neutral for text in ("cvar:0.5", "wang:1", "pow:1"))
    with pytest.raises(ConfigError, match="cvar"):
        Risk("cvar", 2)
