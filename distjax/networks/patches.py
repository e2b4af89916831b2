"""The torso of `quick`, made for a CPU: a ninth of the Nature torso's arithmetic."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8, UInt32

from distjax.config.spec import Spec
from distjax.networks.layers import uniform
from distjax.ops.kernels.blocks import BLOCK, cut_into_blocks, pixels_of
from distjax.ops.kernels.cells import encode_distinct
from distjax.ops.kernels.rows import take_rows
from distjax.ops.kernels.windows import search_pays

# A patch is SIDE² pixels, and a cell GROUP² patches. A patch's row of bytes is one 32-bit word.
SIDE, GROUP = BLOCK, 3
CELL_FILTERS = 32
REGION_FILTERS, REGION_SIDE, REGION_STRIDE = 64, 3, 2
# Each first-layer filter has three gains: on motion between a patch's frames, on still edges, and
# on mean brightness. Twelve filters stress motion, so that a ball's few faint pixels are not lost.
# Four damp it, so that they still see the shapes of large moving figures.
GAINS = np.float32([(0.5, 2, 2)] * 4 + [(8, 2, 0.25)] * 12)
PATCH_FILTERS = len(GAINS)

# The weights of the patch layer and of the cell layer.
Kernels = tuple[Array, Array]


class PatchTorso(nn.Module):
    """Three convolutions without biases, as matrix products. Only the last one's windows overlap.

    It takes observations as they are stored, since floats are four times as slow to rearrange.
    With `repeats`, a CPU computes each distinct cell once, always in float32.
    """

    spec: Spec
    dtype: str
    repeats: bool = True

    @nn.compact
    def __call__(self, observations: UInt8[Array, "batch ..."]) -> Float[Array, "batch _"]:
        planes = self.spec.planes(observations).astype(jnp.uint8)
        batch, channels, height, width = planes.shape
        black = (0, 0), (0, 0), (0, -height % (SIDE * GROUP)), (0, -width % (SIDE * GROUP))
        patch = self._kernel("patch", PATCH_FILTERS, channels, SIDE**2)
        patch = self.spec.scale * emphasise(patch).reshape(PATCH_FILTERS, -1)
        kernels = patch, self._kernel("cell", CELL_FILTERS, GROUP**2 * PATCH_FILTERS)
        search = self.repeats and search_pays(batch)
        cpu = self._distinct_cells if search else self._cells_by_words
        x = jax.lax.platform_dependent(
            kernels, jnp.pad(planes, black), background(planes), cpu=cpu, default=self._all_cells
        )
        x = _regions(self._normalise(x).reshape(x.shape))
        x = jnp.inner(x, self._kernel("region", REGION_FILTERS, x.shape[-1]).astype(self.dtype))
        return self._normalise(x.reshape(batch, -1))

    @nn.nowrap
    def _kernel(self, name: str, filters: int, *inputs: int) -> Array:
        return self.param(name, uniform(math.prod(inputs) ** -0.5), (filters, *inputs))

    @nn.nowrap
    def _all_cells(self, kernels: Kernels, planes: Array, backgrounds: Array) -> Array:
        batch, channels, height, width = planes.shape
        grid = height // (SIDE * GROUP), width // (SIDE * GROUP)
        x = planes.reshape(batch, channels, grid[0], GROUP, SIDE, grid[1], GROUP, SIDE)
        pixels = x.transpose(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, channels * SIDE**2)
        return self._two_layers(kernels, pixels, backgrounds, grid)

    @nn.nowrap
    def _cells_by_words(self, kernels: Kernels, planes: Array, backgrounds: Array) -> Array:
        cells = cut_into_blocks(planes, GROUP)
        pixels = pixels_of(cells.reshape(-1, cells.shape[-1] // GROUP**2))
        return self._two_layers(kernels, pixels, backgrounds, cells.shape[1:3])

    @nn.nowrap
    def _two_layers(self, kernels: Kernels, pixels: Array, backgrounds: Array, grid: Any) -> Array:
        x = _patches(kernels[0], pixels, jnp.repeat(backgrounds, math.prod(grid)), self.dtype)
        return jnp.inner(nn.relu(x), kernels[1].astype(self.dtype)).reshape(-1, *grid, CELL_FILTERS)

    @nn.nowrap
    def _distinct_cells(self, kernels: Kernels, planes: Array, backgrounds: Array) -> Array:
        cells = cut_into_blocks(planes, GROUP)
        return encode_distinct(_packed_patches, kernels, cells, backgrounds).astype(self.dtype)

    @nn.nowrap
    def _normalise(self, x: Array) -> Float[Array, "batch _"]:
        norm = nn.LayerNorm(use_scale=False, use_bias=False, dtype=self.dtype)
        return nn.relu(norm(x.reshape(len(x), -1)))


def _packed_patches(kernel: Array, cells: UInt32[Array, "n words"], backgrounds: Array) -> Array:
    return _patches(kernel, pixels_of(cells.reshape(len(cells) * GROUP**2, -1)), backgrounds)


def _patches(
    kernel: Array,
    pixels: UInt8[Array, "patches pixels"],
    backgrounds: UInt8[Array, " n"],
    dtype: str = "float32",
) -> Float[Array, "n _"]:
    """The first layer, before its ReLU, on all the patches of each cell."""
    x = jnp.inner(pixels.astype(dtype), kernel.astype(dtype)).reshape(len(backgrounds), -1)
    # Equals subtracting the background from each pixel, which tells dark figures from light ones.
    # The barrier stores the repeated sums, so that the subtraction is vectorised.
    sums = jax.lax.optimization_barrier(jnp.tile(kernel.sum(axis=1), GROUP**2))
    return x - jnp.outer(backgrounds, sums).astype(dtype)


def background(x: UInt8[Array, "batch channels h w"]) -> UInt8[Array, " batch"]:
    """The background's brightness: the median of one pixel for each cell, in the last channel."""
    cell = SIDE * GROUP
    top, left = (min(cell, n) // 2 for n in x.shape[2:])
    pixels = x[:, -1, top::cell, left::cell].reshape(len(x), -1).astype(jnp.int32)
    # For so few pixels, counting is faster than sorting.
    ranks = (pixels[:, :, None] >= pixels[:, None, :]).sum(axis=-1)
    return jnp.where(2 * ranks > pixels.shape[1], pixels, 255).min(axis=-1).astype(jnp.uint8)


def emphasise(kernel: Float[Array, "filters channels pixels"]) -> Array:
    """Applies `GAINS` to the kernel, which is far cheaper than applying them to the images."""
    still = kernel.mean(axis=1, keepdims=True)
    flat = still.mean(axis=2, keepdims=True)
    motion, edges, brightness = GAINS.T[:, :, None, None]
    return motion * (kernel - still) + edges * (still - flat) + brightness * flat


def _regions(x: Float[Array, "batch rows columns filters"]) -> Float[Array, "windows _"]:
    """The third layer's windows of cells. The image is padded so that they cover every cell."""
    counts = [max(0, -(-(n - REGION_SIDE) // REGION_STRIDE)) for n in x.shape[1:3]]
    height, width = (count * REGION_STRIDE + 1 for count in counts)
    missing = (
        span + REGION_SIDE - 1 - n for span, n in zip((height, width), x.shape[1:], strict=False)
    )
    x = jnp.pad(x, ((0, 0), *((0, n) for n in missing), (0, 0)))

    def by_slices(x: Array) -> Array:
        shifts = [
            x[:, i : i + height : REGION_STRIDE, j : j + width : REGION_STRIDE]
            for i in range(REGION_SIDE)
            for j in range(REGION_SIDE)
        ]
        return jnp.concatenate(shifts, axis=-1).reshape(-1, len(shifts) * x.shape[-1])

    def by_rows(x: Array) -> Array:
        # A CPU adds up the gradient of these faster than that of strided slices.
        rows = x.reshape(-1, x.shape[-1])
        index = by_slices(jnp.arange(len(rows)).reshape(*x.shape[:-1], 1))
        return take_rows(rows, jax.lax.optimization_barrier(index)).reshape(len(index), -1)

    return jax.lax.platform_dependent(x, cpu=by_rows, default=by_slices)
