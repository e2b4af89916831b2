"""The convolution of a small grid, in a form that suits a CPU.

A grid has few channels, and a CPU vectorises along the last axis. So here the channels come first,
and all the positions of a batch last.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from distjax.ops.kernels.norm import centred, norm_relu


def convolve_grid(
    x: Float[Array, "batch height width channels"],
    kernel: Float[Array, "rows columns channels outputs"],
    bias: Float[Array, " outputs"],
    norm: tuple[Array, Array] | None = None,
) -> Float[Array, "batch _ _ outputs"]:
    """Unpadded and of stride 1, then a layer norm if its (scale, offset) is given, then a ReLU."""
    height, width = (n - size + 1 for n, size in zip(x.shape[1:3], kernel.shape, strict=False))
    # The barriers keep each rearrangement a plain copy.
    planes = jax.lax.optimization_barrier(x.transpose(3, 0, 1, 2))
    shifts = [planes[:, :, i : i + height, j : j + width] for i, j in np.ndindex(kernel.shape[:2])]
    matrix = kernel.reshape(-1, len(bias))
    patches = jax.lax.optimization_barrier(jnp.concatenate(shifts)).reshape(len(matrix), -1)
    if norm is None:
        y = jax.nn.relu(matrix.T @ patches + bias[:, None])
    else:
        y = norm_relu(centred(matrix).T @ patches + centred(bias)[:, None], *norm, 0)
    return jax.lax.optimization_barrier(y.T).reshape(len(x), height, width, -1)
