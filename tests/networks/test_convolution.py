import jax
import jax.numpy as jnp
import numpy as np
import pytest

from distjax.ops.kernels.convolution import convolve


def plain(x, kernel, stride):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", None, None, layout)


@pytest.mark.parametrize(
    ("image", "kernel", "stride"),
    [
        ((2, 84, 84, 4), (8, 8, 4, 32), 4),
        ((8, 20, 20, 32), (4, 4, 32, 64), 2),
        ((3, 9, 9, 64), (3, 3, 64, 64), 1),
        ((5, 23, 18, 3), (5, 4, 3, 7), 3),
        ((1, 2, 7, 1), (2, 3, 1, 2), 1),
    ],
)
def test_value_and_gradients_match_the_plain_convolution(image, kernel, stride):
    rng = np.random.default_rng(0)
    x, kernel = jnp.float32(rng.normal(size=image)), jnp.float32(rng.normal(size=kernel) / 20)

    def results(function):
        y, pullback = jax.vjp(lambda x, kernel: function(x, kernel, stride), x, kernel)
        return y, *pullback(jnp.cos(y))

    for ours, theirs in zip(
        jax.jit(results, static_argnums=0)(convolve), results(plain), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=1e-4)
