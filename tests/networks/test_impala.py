import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from distjax.networks.impala import ImpalaTorso, adaptive_max_pool
from distjax.ops.kernels.norm import spectral_norm

rng = np.random.default_rng(0)
BTR = ImpalaTorso(width=2, spectral_norm=True, pooled=6)


def windows(x, fill):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=fill)
    return sliding_window_view(padded, (3, 3), axis=(1, 2))


def by_the_book(params, x, normalised):
    def conv(name, x, normalised=False):
        kernel = np.float64(params[name]["kernel"])
        if normalised:
            kernel /= np.linalg.norm(kernel.reshape(-1, kernel.shape[-1]), 2)
        return np.einsum("bhwcij,ijco->bhwo", windows(x, 0), kernel) + params[name]["bias"]

    for stage in range(3):
        x = windows(conv(f"conv_{stage}", x), -np.inf)[:, ::2, ::2].max(axis=(-1, -2))
        for name in (f"residual_{stage}_0", f"residual_{stage}_1"):
            inner = conv(name + "a", np.maximum(x, 0), normalised)
            x = x + conv(name + "b", np.maximum(inner, 0), normalised)
    return np.maximum(x, 0)


@pytest.mark.parametrize("normalised", [False, True])
def test_the_torso_is_the_papers(normalised):
    torso, x = ImpalaTorso(spectral_norm=normalised), rng.random((2, 13, 18, 4), np.float32)
    shapes = jax.eval_shape(torso.init, jax.random.PRNGKey(0), x)["params"]
    params = jax.tree.map(lambda s: np.float32(0.1 * rng.normal(size=s.shape)), shapes)
    expected = by_the_book(params, x, normalised)
    assert_allclose(jax.jit(torso.apply)({"params": params}, x), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("torso", "features", "weights"),
    [(ImpalaTorso(), (11, 11, 32), 97_744), (BTR, (6, 6, 64), 389_024)],
)
def test_sizes_on_atari(torso, features, weights):
    x = np.zeros((1, 84, 84, 4), np.float32)
    out, params = jax.eval_shape(torso.init_with_output, jax.random.PRNGKey(0), x)
    assert out.shape[1:] == features
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == weights


def test_eleven_pixels_pool_to_six_overlapping_windows():
    x = rng.normal(size=(2, 11, 6, 3)).astype(np.float32)
    spans = [(0, 2), (1, 4), (3, 6), (5, 8), (7, 10), (9, 11)]
    expected = np.stack([x[:, start:end].max(axis=1) for start, end in spans], axis=1)
    assert_allclose(adaptive_max_pool(x, 6), expected)


def test_the_spectral_norm_and_its_gradient_are_the_svds():
    matrix = rng.normal(size=(576, 64)).astype(np.float32)
    left, values, right = np.linalg.svd(matrix)
    value, gradient = jax.jit(jax.value_and_grad(spectral_norm))(matrix)
    assert value == pytest.approx(values[0], rel=1e-4)
    assert_allclose(gradient, np.outer(left[:, 0], right[0]), atol=1e-4)


def test_the_spectral_norm_of_nearly_equal_singular_values():
    assert spectral_norm(np.diag([1.0] + [0.999] * 63)) == pytest.approx(1, rel=1e-3)
