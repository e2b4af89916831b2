"""The convolution of the torsos."""

import jax
from jaxtyping import Array


def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """An unpadded convolution of `[B, H, W, C]` images with an `[h, w, C, O]` kernel."""
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
