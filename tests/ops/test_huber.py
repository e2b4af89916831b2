import jax
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from distjax.ops import huber
from distjax.ops.huber import huber_loss, quantile_huber_loss

value_and_grad = jax.jit(jax.vmap(jax.value_and_grad(quantile_huber_loss), (0, 0, 0, None)))


def example(batch, n, m):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(batch, n)),
        rng.uniform(size=(batch, n)),
        2 * rng.normal(size=(batch, m)),
    )


def reference(quantiles, taus, targets, kappa):
    delta = targets[:, None, :] - quantiles[:, :, None]
    weight = np.abs(taus[:, :, None] - (delta < 0))
    cost, slope = np.abs(delta) - kappa / 2, np.sign(delta)
    inside = np.abs(delta) < kappa
    cost[inside], slope[inside] = delta[inside] ** 2 / (2 * kappa), delta[inside] / kappa
    return (weight * cost).mean(2).sum(1), -(weight * slope).mean(2)


@pytest.mark.parametrize("sizes", [(3, 5, 7), (2, 3, 1), (3, 40, 1001)])
@pytest.mark.parametrize("kappa", [0.0, 0.3, 1.0, 2.5])
def test_value_and_gradient_follow_the_formula_with_kappa_traced(sizes, kappa):
    arguments = (*example(*sizes), kappa)
    for actual, expected in zip(value_and_grad(*arguments), reference(*arguments), strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kernel", [huber._dense, huber._looped])
def test_each_kernel_follows_the_formula(kernel):
    quantiles, taus, targets = example(3, 5, 11)
    counts = np.arange(11) % 3
    probs = np.broadcast_to(counts / counts.sum(), targets.shape)
    results = jax.jit(kernel)(quantiles, taus, targets, probs, 0.7)
    repeated = reference(quantiles, taus, np.repeat(targets, counts, axis=-1), 0.7)
    for actual, expected in zip(results, repeated, strict=True):
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kappa", [0.0, 1.0, 2.0])
def test_every_gradient_is_rlaxs_divided_by_kappa(kappa):
    def theirs(*arguments):
        return rlax.quantile_regression_loss(*arguments, kappa) / (kappa or 1)

    def ours(*arguments):
        return quantile_huber_loss(*arguments, kappa)

    actual, expected = (
        jax.tree.leaves(jax.jit(jax.vmap(jax.value_and_grad(f, (0, 1, 2))))(*example(3, 5, 7)))
        for f in (ours, theirs)
    )
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def test_tau_does_not_act_as_one_minus_tau():
    losses, _ = value_and_grad(np.zeros((2, 1)), np.full((2, 1), 0.25), np.array([[2], [-2]]), 1)
    assert losses.tolist() == [0.375, 1.125]


def test_the_plain_loss_is_least_at_the_quantile_and_huber_moves_it():
    """The example in docs/functions.md: a return of 1 one time in five, else 0."""
    candidates = np.linspace(0, 1, 101)[:, None]
    targets = np.tile([0.0, 0, 0, 0, 1], (101, 1))
    for kappa, tau, best in (0, 0.5, 0), (0, 0.9, 1), (1, 0.5, 0.2), (1, 0.9, 0.69):
        losses, _ = value_and_grad(candidates, np.full((101, 1), tau), targets, kappa)
        assert candidates[np.argmin(losses), 0] == pytest.approx(best)


@pytest.mark.parametrize("kappa", [0.0, 1.0])
def test_a_nan_target_reaches_the_loss_and_the_gradient(kappa):
    quantiles, taus, targets = example(3, 5, 7)
    targets[1, 6] = np.nan
    losses, gradients = value_and_grad(quantiles, taus, targets, kappa)
    assert np.isnan(losses).tolist() == np.isnan(gradients).all(-1).tolist() == [False, True, False]


def test_huber_loss_by_hand():
    loss = jax.jit(jax.vmap(jax.value_and_grad(huber_loss), (0, None)))
    errors = np.array([-3.0, 0, 1, 2])
    assert_allclose(loss(errors, 2.0), [[2, 0, 0.25, 1], [-1, 0, 0.5, 1]])
    assert_allclose(loss(errors, 0.0), [[3, 0, 1, 2], [-1, 0, 1, 1]])


@pytest.mark.parametrize("kappa", [-1, np.inf, np.nan, np.float32(-1)])
def test_a_meaningless_kappa_is_refused(kappa):
    with pytest.raises(ValueError, match="kappa"):
        quantile_huber_loss([0], [0.5], [1], kappa)


def test_numpy_constants_can_be_mapped_under_jit():
    quantiles, taus, targets = (x.astype(np.float32) for x in example(3, 5, 7))
    losses = jax.jit(lambda x: jax.vmap(quantile_huber_loss)(x, taus, targets))(quantiles)
    assert_allclose(losses, reference(quantiles, taus, targets, 1)[0], rtol=1e-5)
