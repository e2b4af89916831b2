import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from distjax import n_step_return

compiled = jax.jit(n_step_return)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        ([0, 0, 0], [0, 0, 0], (31, 0.125, 3)),
        ([0, 1, 0], [0, 0, 0], (6, 0, 2)),
        ([0, 0, 0], [0, 1, 0], (6, 0.25, 2)),
        ([0, 1, 0], [0, 1, 0], (6, 0, 2)),
        ([0, 0, 1], [0, 1, 0], (6, 0.25, 2)),
    ],
)
def test_by_hand(terminated, truncated, expected):
    assert compiled([1, 10, 100], terminated, truncated, 0.5) == expected


@pytest.mark.parametrize("n", [1, 4])
@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_every_pattern_of_ends_with_nan_after_the_first(n, gamma):
    flags = np.array(list(itertools.product([False, True], repeat=2 * n))).reshape(-1, 2, n)
    rewards = np.random.default_rng(0).normal(size=(len(flags), n))
    expected = []
    for row, (terminated, truncated) in zip(rewards, flags, strict=True):
        last = next((i for i in range(n) if terminated[i] or truncated[i]), n - 1)
        row[last + 1 :] = np.nan
        value = sum(gamma**i * row[i] for i in range(last + 1))
        expected.append((value, 0 if terminated[last] else gamma ** (last + 1), last + 1))
    actual = compiled(rewards, flags[:, 0], flags[:, 1], gamma)
    assert_allclose(np.transpose(actual), expected, atol=1e-6)


def test_nan_after_the_end_stays_out_of_the_gradients():
    def value(rewards, gamma):
        return n_step_return(rewards, [0, 1, 0], [0, 0, 0], gamma).value

    by_rewards, by_gamma = jax.jit(jax.grad(value, (0, 1)))(np.array([1, 10, np.nan]), 0.5)
    assert (by_rewards.tolist(), by_gamma) == ([1, 0.5, 0], 10)


def test_a_thousand_steps_with_gamma_traced_make_a_small_program():
    def program_lines(n):
        return compiled.lower(*np.zeros((3, n)), 0.9).as_text().count("\n")

    assert program_lines(1000) < 2 * program_lines(10)
    value, discount, _ = compiled(np.ones(1000), *np.zeros((2, 1000)), 0.999)
    assert_allclose([value, discount], [1000 * (1 - 0.999**1000), 0.999**1000], rtol=1e-4)


def test_the_derivatives_by_gamma_exist_at_zero():
    def value(gamma):
        return n_step_return([1, 10, 100], [0, 0, 0], [0, 0, 0], gamma).value

    assert jax.jit(jax.value_and_grad(jax.grad(value)))(0.0) == (10, 200)
