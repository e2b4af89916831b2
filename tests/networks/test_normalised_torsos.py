"""The CPU's kernels for small grids and for layer norms, held to Flax's plain layers."""

import jax
import numpy as np
import pytest

from distjax.networks.torsos import NATURE, SMALL, ConvTorso, GridTorso, NatureTorso, encode
from tests.networks.test_distinct import assert_close, image_spec, noise, specks, with_gradient


def assert_same(ours, plain, images, encoded):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(plain.init, jax.random.PRNGKey(0), encoded)
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.3, x.shape)), shapes)

    def run(torso, x):
        return jax.jit(lambda: with_gradient(lambda _, *x: torso.apply(*x), None, params, x))()

    assert_close(run(ours, images), run(plain, encoded), 2e-4)


@pytest.mark.parametrize(("shape", "norm"), [((5, 10, 7, 3), True), ((4, 2, 6, 1), False)])
def test_a_grid(shape, norm):
    images = np.random.default_rng(1).random(shape, np.float32)
    assert_same(
        GridTorso(SMALL, layer_norm=norm), ConvTorso(SMALL, layer_norm=norm), images, images
    )


@pytest.mark.parametrize("make", [specks, noise])
@pytest.mark.slow
def test_distinct_windows_with_layer_norms(make):
    spec = image_spec((44, 44))
    images, ours = make(spec, 40), NatureTorso(NATURE, spec, "float32", layer_norm=True)
    assert_same(ours, ConvTorso(NATURE, layer_norm=True), images, encode(images, spec, "float32"))


def test_hes_weights_have_the_variance_two_over_their_inputs():
    torso = ConvTorso(((64, 3, 1),), first_weights="he")
    conv = jax.jit(torso.init)(jax.random.PRNGKey(0), np.zeros((1, 3, 3, 50)))["params"]["conv_0"]
    assert conv["kernel"].var() == pytest.approx(2 / 450, rel=0.03)
    assert 0 < abs(conv["bias"]).max() <= 0.01
