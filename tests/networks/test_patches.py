import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.networks import patches

SPECS = [
    distjax.Spec((84, 84), 2, "image", "uint8", stack=4, scale=1 / 255),
    distjax.Spec((40, 7, 3), 2, "image", "uint8", scale=1 / 255),
]


def as_convolutions(params, x):
    """The ground and the gains are applied to the image here, and to the kernel there."""

    def conv(x, kernel, side, stride):
        padding = [(0, max(side - n, (side - n) % stride)) for n in x.shape[1:3]]
        kernel = kernel.reshape(len(kernel), side, side, -1)
        layout = "NHWC", "OHWI", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)

    def normalise(x):
        return nn.relu(jax.nn.standardize(x, axis=(1, 2, 3), epsilon=1e-6))

    samples = x[:, 6::12, min(6, x.shape[2] // 2) :: 12, -1].reshape(len(x), -1)
    ground = jnp.quantile(samples, 0.5, axis=1, method="higher")
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % 12), (0, -x.shape[2] % 12), (0, 0)))
    x -= ground[:, None, None, None]
    still = x.mean(axis=-1, keepdims=True)
    flat = nn.avg_pool(still, (4, 4), (4, 4)).repeat(4, axis=1).repeat(4, axis=2)
    parts = jnp.broadcast_arrays(x - still, still - flat, flat)
    parts = [conv(part, params["patch"].swapaxes(1, 2), 4, 4) for part in parts]
    x = nn.relu(jnp.einsum("pbhwf,fp->bhwf", jnp.stack(parts), patches.GAINS))
    x = normalise(conv(normalise(conv(x, params["cell"], 3, 3)), params["region"], 3, 2))
    return x.reshape(len(x), -1)


@pytest.mark.parametrize("spec", SPECS, ids=["atari", "colour"])
def test_it_equals_three_plain_convolutions(spec):
    images = np.random.default_rng(0).integers(
        256, size=(2, *spec.observation_shape), dtype="uint8"
    )
    torso = patches.PatchTorso(spec, "float32")
    found, variables = jax.jit(torso.init_with_output)(jax.random.PRNGKey(0), images)
    last = images.transpose(0, 2, 3, 1) if spec.stack > 1 else images
    expected = jax.jit(as_convolutions)(variables["params"], last / 255)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def with_gradient(function, params, images):
    y, pullback = jax.vjp(lambda params: function(params, images), params)
    return y, pullback(jnp.cos(jnp.arange(y.size)).reshape(y.shape))


def test_a_batch_that_shares_its_cells_has_the_same_values_and_gradients():
    spec, rng = SPECS[0], np.random.default_rng(0)
    torso = patches.PatchTorso(spec, "float32")
    noise = rng.integers(256, size=(34, *spec.observation_shape), dtype="uint8")
    identical = noise[[0] * len(noise)]
    specks = identical.copy()
    specks.reshape(-1)[rng.integers(specks.size, size=100)] = 7
    # The lower cells stay equal to the other examples', but the ground that they stand on differs.
    specks[1::3, :, :48] = 200
    params = jax.jit(torso.init)(jax.random.PRNGKey(0), noise)["params"]
    ours = jax.jit(functools.partial(with_gradient, lambda p, x: torso.apply({"params": p}, x)))
    plain = jax.jit(functools.partial(with_gradient, as_convolutions))
    assert "popcnt" in ours.lower(params, noise).as_text()
    for images in noise, identical, specks:
        expected = plain(params, images.transpose(0, 2, 3, 1) / 255)
        for a, b in zip(*map(jax.tree.leaves, (ours(params, images), expected)), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())
