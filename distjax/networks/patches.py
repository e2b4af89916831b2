"""The torso of `quick`, made for a CPU: a ninth of the Nature torso's arithmetic."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from distjax.config.spec import Spec
from distjax.networks.layers import uniform

# A patch is SIDE² pixels, and a cell GROUP² patches. A patch's row of bytes is one 32-bit word.
SIDE, GROUP = 4, 3
CELL_FILTERS = 32
REGION_FILTERS, REGION_SIDE, REGION_STRIDE = 64, 3, 2
# Each first filter's gain on what differs between a patch's frames, on its still edges, and on its
# mean brightness. Most look for motion, or a ball's few faint pixels would be lost. The others keep
# the shapes of large figures, which their own motion would drown.
GAINS = np.float32([(0.5, 2, 2)] * 4 + [(8, 2, 0.25)] * 12)
PATCH_FILTERS = len(GAINS)


class PatchTorso(nn.Module):
    """Three convolutions without biases, as matrix products. Only the last one's windows overlap.

    It takes observations as they are stored, since floats are four times as slow to rearrange.
    """

    spec: Spec
    dtype: str

    @nn.compact
    def __call__(self, observations: UInt8[Array, "batch ..."]) -> Float[Array, "batch _"]:
        planes = self.spec.planes(observations).astype(jnp.uint8)
        patches = cut_into_patches(planes)
        batch, rows, columns, _, channels, _ = patches.shape
        inputs = channels * SIDE**2
        kernel = self.param("patch", uniform(inputs**-0.5), (PATCH_FILTERS, channels, SIDE**2))
        kernel = self.spec.scale * emphasise(kernel).reshape(PATCH_FILTERS, inputs)
        x = jnp.inner(patches.reshape(-1, inputs).astype(self.dtype), kernel.astype(self.dtype))
        # As if the ground were taken from each pixel: a dark figure then differs from a light one.
        offsets = jnp.outer(ground(planes), kernel.sum(axis=1)).astype(self.dtype)
        x = x.reshape(batch, -1, PATCH_FILTERS) - offsets[:, None]
        x = nn.relu(x.reshape(-1, GROUP**2 * PATCH_FILTERS))
        x = self._layer("cell", x, CELL_FILTERS, batch).reshape(batch, rows, columns, -1)
        return self._layer("region", _regions(x), REGION_FILTERS, batch)

    @nn.nowrap
    def _layer(self, name: str, windows: Array, filters: int, batch: int) -> Array:
        inputs = windows.shape[-1]
        kernel = self.param(name, uniform(inputs**-0.5), (filters, inputs))
        x = jnp.inner(windows, kernel.astype(self.dtype)).reshape(batch, -1)
        return nn.relu(nn.LayerNorm(use_scale=False, use_bias=False, dtype=self.dtype)(x))


def ground(x: UInt8[Array, "batch channels h w"]) -> UInt8[Array, " batch"]:
    """The background's brightness: the median of one pixel for each cell, in the last channel."""
    cell = SIDE * GROUP
    top, left = (min(cell, n) // 2 for n in x.shape[2:])
    pixels = x[:, -1, top::cell, left::cell].reshape(len(x), -1)
    # For so few pixels, counting is faster than sorting.
    ranks = (pixels[:, :, None] >= pixels[:, None, :]).sum(axis=-1)
    return jnp.where(2 * ranks > pixels.shape[1], pixels, 255).min(axis=-1)


def emphasise(kernel: Float[Array, "filters channels pixels"]) -> Array:
    """Applies the three gains to the kernel, which costs nothing beside applying them to images."""
    still = kernel.mean(axis=1, keepdims=True)
    flat = still.mean(axis=2, keepdims=True)
    motion, edges, brightness = GAINS.T[:, :, None, None]
    return motion * (kernel - still) + edges * (still - flat) + brightness * flat


def cut_into_patches(x: UInt8[Array, "batch channels h w"]) -> UInt8[Array, "batch _ _ _ _ _"]:
    """`[batch, rows of cells, columns of cells, patches, channels, pixels]`, padded with black."""
    cell = SIDE * GROUP
    x = jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % cell), (0, -x.shape[3] % cell)))
    batch, channels, rows, columns = *x.shape[:2], x.shape[2] // cell, x.shape[3] // cell
    x = x.reshape(batch, channels, rows, GROUP, SIDE, columns, GROUP, SIDE)
    words = jax.lax.bitcast_convert_type(x, jnp.uint32).transpose(0, 2, 5, 3, 6, 1, 4)
    # Without the barrier XLA would move the bytes one by one after all.
    words = jax.lax.optimization_barrier(words.reshape(-1, channels * SIDE))
    x = jax.lax.bitcast_convert_type(words, jnp.uint8)
    return x.reshape(batch, rows, columns, GROUP**2, channels, SIDE**2)


def _regions(x: Float[Array, "batch rows columns filters"]) -> Float[Array, "windows _"]:
    """Windows of cells, padded so that every cell is in one."""
    counts = [max(0, -(-(n - REGION_SIDE) // REGION_STRIDE)) for n in x.shape[1:3]]
    height, width = (count * REGION_STRIDE + 1 for count in counts)
    missing = (
        span + REGION_SIDE - 1 - n for span, n in zip((height, width), x.shape[1:], strict=False)
    )
    x = jnp.pad(x, ((0, 0), *((0, n) for n in missing), (0, 0)))
    shifts = [
        x[:, i : i + height : REGION_STRIDE, j : j + width : REGION_STRIDE]
        for i in range(REGION_SIDE)
        for j in range(REGION_SIDE)
    ]
    return jnp.concatenate(shifts, axis=-1).reshape(-1, len(shifts) * x.shape[-1])
