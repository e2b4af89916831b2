"""Arguments that JAX would let through in silence: bad supports and integers beyond 32 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import distjax
from distjax import Step, TabularStep

pytestmark = pytest.mark.usefixtures("quick_compilation")

PROBS = np.float32([[0.2, 0.3, 0.5]])
ON_A_SUPPORT = {
    "projection": lambda x, support: distjax.categorical_projection([0, 1, 2], x, support),
    "loss": lambda x, support: distjax.categorical_td_loss(x, Step(0, 1, 0.5), x, support),
    "update": lambda x, support: distjax.categorical_td_update(
        x, TabularStep(0, 1, 0.5, 0), support, 0.1
    ),
}


@pytest.mark.parametrize("function", ON_A_SUPPORT.values(), ids=ON_A_SUPPORT)
def test_a_bad_support_is_refused_under_jit_and_gives_nan_if_traced(function):
    equal_in_float32 = np.array([0, 1, 1 + 1e-9])
    for support in ([2, 1, 0], np.float32([2, 1, 0]), jnp.float32([2, 1, 0]), equal_in_float32):
        with pytest.raises(ValueError, match="support must"):
            jax.jit(lambda x, support=support: function(x, support))(PROBS)
    assert np.isnan(jax.jit(function)(PROBS, np.float32([2, 1, 0]))).all()
    assert np.isfinite(jax.jit(function)(PROBS, np.float32([0, 1, 2]))).all()


OF_A_NUMBER = {
    "schedule": lambda x: distjax.dltv_schedule(50, x),
    "huber": lambda x: distjax.huber_loss(np.array([x])),
    "mean": lambda x: distjax.Distribution([1, 3], [x, 5]).mean(),
    "among floats": lambda x: distjax.huber_loss([x, 0.5]),
    "distance": lambda x: distjax.wasserstein([x], [0]),
    "return": lambda x: distjax.n_step_return([x, 1], [0, 0], [0, 0], 0.5).value,
    "reward": lambda x: distjax.q_learning_loss([0], Step(0, x, 0), [0]),
    "selector": lambda x: distjax.q_learning_loss([0, 0], Step(0, 0, 1), [1, 2], selector=[x, 9]),
    "table": lambda x: distjax.quantile_td_update([[9]], TabularStep(0, x, 0, 0), 1),
}


@pytest.mark.parametrize("function", OF_A_NUMBER.values(), ids=OF_A_NUMBER)
@pytest.mark.parametrize("large", [np.int64(2**32 + 5), np.uint64(2**63 + 5), 2**32 + 5], ids=repr)
def test_a_large_integer_counts_as_its_float(function, large):
    assert_allclose(function(large), function(float(large)), rtol=1e-6)


def test_the_schedule_goes_on_falling_past_32_and_64_bits():
    assert distjax.dltv_schedule(50, np.int64(2**32 + 5)) == pytest.approx(0.0036, abs=1e-5)
    assert 0 < distjax.dltv_schedule(50, 2**70) < 1e-7


def test_a_large_index_does_not_wrap_into_range():
    large = np.int64(2**32)
    assert np.isnan(distjax.take_action([[1], [2]], large + 1)).all()
    assert np.isnan(distjax.quantile_td_update([[0]], TabularStep(0, 1, 1, large), 1)).all()
