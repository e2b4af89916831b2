import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from distjax.ops import categorical
from distjax.ops.categorical import categorical_kl, categorical_loss, categorical_projection

SUPPORTS = {
    "even": np.linspace(-3, 3, 7),
    "nearly even": np.array([-3, -2.2, -0.8, 0.2, 0.8, 2.2, 3]),
    "uneven": np.array([-3, -2.9, -2.5, -2, 0, 0.01, 3]),
}
project = jax.jit(categorical_projection)


@jax.jit
def with_gradients(atoms, probs, support, cotangent):
    """The value and every gradient of the CPU's kernel, the accelerators' and rlax's."""

    def dense(atoms, probs, support):
        return categorical._dense(jnp.clip(atoms, support[0], support[-1]), probs, support)

    kernels = categorical_projection, dense, jax.vmap(rlax.categorical_l2_project, (0, 0, None))
    results = [jax.vjp(kernel, atoms, probs, support) for kernel in kernels]
    return [(value, *pullback(cotangent)) for value, pullback in results]


def reference_projection(atoms, probs, support):
    shares = [np.interp(atoms, support, point) for point in np.eye(len(support))]
    return np.stack([(share * probs).sum(-1) for share in shares], -1)


@pytest.mark.parametrize("support", SUPPORTS.values(), ids=SUPPORTS)
def test_projection_agrees_with_the_formula_and_rlax(support):
    rng = np.random.default_rng(0)
    atoms, probs = rng.uniform(-4, 4, (5, 19)), rng.dirichlet(np.ones(19), 5)
    ours, *others = with_gradients(atoms, probs, support, rng.normal(size=(5, 7)))
    assert_allclose(ours[0], reference_projection(atoms, probs, support), atol=1e-6)
    for other in others:
        for actual, expected in zip(ours, other, strict=True):
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kernel", [categorical._dense, categorical._scattered])
def test_atoms_on_the_grid_keep_their_mass(kernel):
    support, probs = jnp.arange(-2.0, 3), jnp.array([0.1, 0.2, 0.4, 0.2, 0.1])
    projected = jax.jit(kernel)(jnp.minimum(support + 1, 2), probs, support)
    assert_allclose(projected, [0, 0.1, 0.2, 0.4, 0.3], atol=1e-7)


@pytest.mark.parametrize("n", [1, 2, 1000])
def test_a_support_projects_onto_itself(n):
    support = np.linspace(-10, 7, n, dtype=np.float32)
    probs = np.random.default_rng(n).dirichlet(np.ones(n))
    assert_allclose(project(support, probs, support), probs, rtol=1e-6)


@given(
    st.lists(st.floats(allow_nan=False, width=32), min_size=4, max_size=4),
    st.lists(st.floats(0.01, 100), min_size=6, max_size=6),
)
def test_mass_is_kept_on_any_support(atoms, gaps):
    support = np.cumsum(gaps) - 50
    projected = np.asarray(project(np.array(atoms), np.array([0.1, 0.2, 0.3, 0.4]), support))
    assert projected.min() >= 0
    assert_allclose(projected.sum(), 1, atol=1e-6)


@pytest.mark.parametrize("support", SUPPORTS.values(), ids=SUPPORTS)
def test_nan_stays_in_its_own_example(support):
    atoms, probs = np.zeros((5, 19)), np.full((5, 19), 1 / 19)
    atoms[1, 3] = probs[3, 0] = np.nan
    for value, *_ in with_gradients(atoms, probs, support, np.ones((5, 7))):
        assert np.isnan(value).any(-1).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("support", [[2, 1, 0], [0, 1, 1], [0, np.inf]])
def test_a_support_must_increase(support):
    with pytest.raises(ValueError, match="support must"):
        categorical_projection([0.5], [1], support)


def test_cross_entropy_of_a_vanishing_probability():
    loss = jax.jit(jax.value_and_grad(categorical_loss))
    value, gradient = loss(np.array([0.0, -200]), np.array([0.5, 0.5]))
    assert (value, gradient.tolist()) == (100, [0.5, -0.5])
    value, gradient = loss(np.array([0.0, -np.inf]), np.array([1.0, 0]))
    assert (value, gradient.tolist()) == (0, [0, 0])


def test_losses_agree_with_the_formulas_and_rlax():
    rng = np.random.default_rng(1)
    logits, targets = rng.normal(size=(3, 5)), rng.dirichlet(np.ones(5), 3)
    probs = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    cross_entropy = -(targets * np.log(probs)).sum(-1)
    kl = (targets * np.log(targets / probs)).sum(-1)
    for loss, expected in (categorical_loss, cross_entropy), (categorical_kl, kl):
        value, gradient = jax.jit(jax.vmap(jax.value_and_grad(loss)))(logits, targets)
        assert_allclose(value, expected, rtol=1e-5)
        assert_allclose(gradient, probs - targets, atol=1e-6)
    theirs = jax.jit(jax.vmap(rlax.categorical_cross_entropy))(targets, logits)
    assert_allclose(theirs, cross_entropy, rtol=1e-5)


def test_equal_distributions_have_a_small_positive_priority():
    probs = np.random.default_rng(2).dirichlet(np.ones(51), 200)
    logits = np.concatenate([np.log(probs), np.full((200, 3), -200)], -1)
    kl = np.asarray(jax.jit(categorical_kl)(logits, np.pad(probs, [(0, 0), (0, 3)])))
    assert 0 < kl.min() <= kl.max() < 1e-5
