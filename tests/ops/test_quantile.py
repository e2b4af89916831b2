import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from distjax.ops.quantile import (
    crossing_rate,
    dltv_schedule,
    left_truncated_variance,
    non_crossing_quantiles,
    quantile_midpoints,
)

head, variance = jax.jit(non_crossing_quantiles), jax.jit(left_truncated_variance)


@pytest.mark.parametrize("n", [1, 16, 17, 1000])
def test_non_crossing_quantiles_follow_the_formula(n):
    rng = np.random.default_rng(0)
    logits, scale, offset = rng.normal(size=(3, n)), np.array([2, -1, 0.5]), rng.normal(size=3)
    fractions = np.cumsum(np.exp(logits), -1) / np.exp(logits).sum(-1, keepdims=True)
    expected = np.maximum(scale, 0)[:, None] * fractions + offset[:, None]
    assert_allclose(head(logits, scale, offset), expected, atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([0.1, 3, 10, 30, 1e30]), st.floats(0, 1e6))
def test_non_crossing_quantiles_never_decrease(seed, spread, size):
    rng = np.random.default_rng(seed)
    scale, offset = size * rng.normal(size=(2, 64))
    assert np.diff(head(spread * rng.normal(size=(64, 203)), scale, offset)).min() >= 0


def test_a_nan_logit_is_not_lost_in_fixed_point():
    assert np.isnan(head(np.array([0, np.nan, 1]), 1, 0)).all()


def test_left_truncated_variance_goes_by_index():
    assert variance(np.array([[0, 1, 3, 7], [7, 3, 1, 0]])).tolist() == [2, 0.125]
    assert variance(np.array([0, 1, 3, 7, 8])) == pytest.approx(4.1)


@pytest.mark.parametrize("n", [1, 7, 10, 200, 1000])
def test_equal_weights_give_the_unweighted_variance(n):
    quantiles = np.random.default_rng(n).normal(size=n)
    expected = ((quantiles[n // 2 :] - quantiles[n // 2]) ** 2).sum() / (2 * n)
    assert_allclose(variance(quantiles, np.full(n, 1 / n)), expected, rtol=1e-5)


def test_weights_count_like_repeated_atoms():
    weighted = variance(np.array([0, 1, 3, 7]), np.array([1, 4, 1, 2]) / 8)
    assert weighted == variance(np.array([0, 1, 1, 1, 1, 3, 7, 7])) == 4.75


def test_crossing_rate_counts_strict_decreases():
    assert crossing_rate([[0, 0, 1], [2, 1, 3], [3, 2, 1]]).tolist() == [0, 0.5, 1]
    assert crossing_rate([4]) == 0


def test_dltv_schedule_starts_at_two_and_outlasts_32_bits():
    t = np.array([2, 2, 2, 1000])
    assert_allclose(dltv_schedule(50, [0, 1, 2, 1000]), 50 * np.sqrt(np.log(t) / t), rtol=1e-6)
    assert_allclose(dltv_schedule(1, 2**40), np.sqrt(np.log(2.0**40) / 2**40), rtol=1e-6)


@pytest.mark.parametrize("n", [0, 2.5])
def test_midpoints_need_a_count(n):
    with pytest.raises(ValueError, match="n must"):
        quantile_midpoints(n)
