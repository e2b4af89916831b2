import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.ops.noise import OutputNoise

KEY = jax.random.PRNGKey(0)
DRAWS = {"factorised": distjax.factorised_noise, "independent": distjax.independent_noise}


def weights(inputs=5, outputs=3):
    rng, shapes = np.random.default_rng(0), [(outputs, inputs), (outputs,)] * 2
    return distjax.NoisyWeights(*(jnp.float32(rng.normal(size=shape)) for shape in shapes))


def formula(x, w, noise):
    """One example, with the noisy weights built in full."""
    epsilon = noise[0] if noise[0].ndim == 2 else jnp.outer(noise.outputs, noise.inputs)
    return (w.weight + w.weight_sigma * epsilon) @ x + w.bias + w.bias_sigma * noise[1]


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("examples", [2, 40])
def test_value_and_gradient_match_the_formula(kind, own, examples):
    x = jax.random.normal(KEY, (4, examples, 5))
    noise = DRAWS[kind](KEY, 5, 3, (4,) if own else ())
    plain = jax.vmap(jax.vmap(formula, (0, None, None)), (0, None, 0 if own else None))

    def value_and_gradients(layer):
        loss = jax.value_and_grad(lambda x, w: jnp.sin(layer(x, w, noise)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(x, weights()))

    pairs = zip(value_and_gradients(distjax.noisy_linear), value_and_gradients(plain), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, atol=2e-4)


def test_without_noise_it_is_the_mean_layer():
    w, x = weights(), jnp.arange(5)
    np.testing.assert_allclose(distjax.noisy_linear(x, w), w.weight @ x + w.bias, rtol=1e-6)


def test_the_two_factors_are_drawn_apart():
    noise = distjax.factorised_noise(KEY, 64, 64, (500,))
    assert abs((noise.inputs * noise.outputs).mean()) < 0.02  # one key for both would give 0.8
    assert (noise.inputs**2).mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.02)


def test_output_noise_has_the_law_of_independent_noise():
    x = jnp.tile(jnp.arange(5.0), (20_000, 1))
    full = distjax.noisy_linear(x, weights(), distjax.independent_noise(KEY, 5, 3, (len(x),)))
    cheap = distjax.noisy_linear(x, weights(), OutputNoise(jax.random.normal(KEY, (len(x), 3))))
    np.testing.assert_allclose(np.cov(cheap.T), np.cov(full.T), rtol=0.05, atol=0.8)
    np.testing.assert_allclose(cheap.mean(0), full.mean(0), atol=0.25)


@pytest.mark.parametrize(
    ("kind", "limit", "sigma"), [("factorised", 0.1, 0.05), ("independent", 0.03**0.5, 0.017)]
)
def test_initialisation(kind, limit, sigma):
    params = distjax.NoisyDense(50, kind).init(KEY, jnp.ones(100))["params"]
    assert 0.99 * limit < abs(params["weight"]).max() <= limit
    np.testing.assert_allclose(params["weight_sigma"], sigma)


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match=r"weights\.weight"):
        distjax.noisy_linear(jnp.ones(4), weights())
    with pytest.raises(ValueError, match="noise"):
        distjax.noisy_linear(jnp.ones((2, 5)), weights(), distjax.factorised_noise(KEY, 5, 3, (7,)))
