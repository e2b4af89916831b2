"""Convolutions with ReLUs, computed once for each distinct window of a batch of images.

Most of an Atari batch is the same background. Each layer's output is kept as a table with a row
for each distinct window, and a map from every window to its row. A layer is a loop that fills
its table a chunk at a time and stops after the last distinct window, so the work follows the
batch. A layer in which few windows repeat is a plain convolution instead.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from distjax.config.machine import usable_cores
from distjax.ops.kernels.blocks import BLOCK, cut_into_blocks, pixels_of
from distjax.ops.kernels.convolution import convolve
from distjax.ops.kernels.loops import Chunks, kernel
from distjax.ops.kernels.rows import add_rows, look_up, take_rows
from distjax.ops.kernels.windows import Windows, find_windows

# The multiplications in a chunk's product. Smaller chunks waste less on the last one's padding,
# and larger ones are easier to share between threads.
CHUNK_PRODUCTS = 1 << 24
# Above this share of distinct windows the plain convolution is faster. It gathers nothing, and it
# uses every core, while a chunk is mostly the work of one.
MOST_DISTINCT = min(0.8, 1 / usable_cores())

# Each layer's window size and stride.
Geometry = tuple[tuple[int, int], ...]


class Weights(NamedTuple):
    """A convolution as a matrix product."""

    matrix: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]


class Table(NamedTuple):
    """A batch of images whose pixel at (y, x) of an example is `values[rows[example, y, x]]`."""

    values: Array
    rows: Int[Array, "batch height width"]


def convolve_distinct(
    images: UInt8[Array, "batch channels h w"],
    layers: Sequence[tuple[Float[Array, "size size inputs outputs"], Float[Array, " outputs"]]],
    strides: Sequence[int],
) -> Float[Array, "batch _ _ outputs"]:
    """Unpadded convolutions, given as (kernel, bias), each followed by a ReLU. All in float32.

    The first layer's size and stride must be multiples of `BLOCK`.
    """
    (first, bias), *later = layers
    size = len(first) // BLOCK
    # The first layer's pixels are blocks, whose bytes are ordered by channel, row and column.
    first = first.reshape(size, BLOCK, size, BLOCK, *first.shape[2:]).transpose(0, 2, 4, 1, 3, 5)
    layers, strides = [(first, bias), *later], [strides[0] // BLOCK, *strides[1:]]
    weights = [Weights(filters.reshape(-1, len(bias)), bias) for filters, bias in layers]
    sizes = [len(filters) for filters, _ in layers]
    return _convolve(tuple(zip(sizes, strides, strict=True)), images, weights)


def _forward(geometry: Geometry, images: Array, weights: list[Weights]) -> tuple[Array, Any]:
    # The barrier keeps the replay's gather from being fused with the cutting, which slows both.
    blocks = cut_into_blocks(jax.lax.optimization_barrier(images))
    found = find_windows(blocks, geometry)
    values = blocks.reshape(-1, blocks.shape[-1])
    tables = [Table(values, _in_order(blocks.shape[:3]))]
    for shape, windows, layer_weights in zip(geometry, found, weights, strict=True):
        tables.append(_Layer(*shape, tables[-1], windows, layer_weights).forward())
    return take_rows(*tables[-1]), (found, tables)


def _backward(geometry: Geometry, weights: list[Weights], saved: Any, dy: Array) -> Any:
    found, tables = saved
    # Windows that share a row add up their gradients in it.
    dvalues: Any = add_rows(jnp.zeros_like(tables[-1].values), tables[-1].rows, dy)
    gradients = []
    for i in reversed(range(len(geometry))):
        layer = _Layer(*geometry[i], tables[i], found[i], weights[i])
        dweights, dvalues = layer.backward(tables[i + 1].values, dvalues)
        gradients.append(dweights)
    return None, gradients[::-1]


_convolve = kernel(_forward, _backward)


class _Layer:
    """One convolution of the table below it."""

    def __init__(
        self, size: int, stride: int, below: Table, windows: Windows, weights: Weights
    ) -> None:
        self.size, self.stride, self.below = size, stride, below
        self.rows, self.weights = windows.rows, weights
        self.chunks = Chunks(windows.distinct, windows.total, CHUNK_PRODUCTS // weights.matrix.size)
        # The lowest table holds words of pixels, which take no gradient.
        self.reads_pixels = below.values.dtype == jnp.uint32

    def forward(self) -> Table:
        return self._choose(self._forward_in_chunks, self._forward_whole)

    def backward(self, values: Array, dvalues: Array) -> tuple[Weights, Array | None]:
        """From this layer's table and its gradient, those of the weights and the table below."""
        return self._choose(self._backward_in_chunks, self._backward_whole, values, dvalues)

    def _choose(self, in_chunks: Any, whole: Any, *arguments: Array) -> Any:
        pays = self.chunks.total <= MOST_DISTINCT * self.rows.size
        return jax.lax.cond(pays, in_chunks, whole, *arguments)

    def _forward_in_chunks(self) -> Table:
        matrix, bias = self.weights

        def outputs(start: Array) -> Array:
            return jax.nn.relu(self._inputs(self._sources(start)) @ matrix + bias[None])

        return Table(self.chunks.fill(outputs, len(bias)), self.rows)

    def _backward_in_chunks(self, values: Array, dvalues: Array) -> tuple[Weights, Array | None]:
        transposed = jax.lax.optimization_barrier(self.weights.matrix.T)

        def add(start: Array, sums: Any) -> Any:
            dtransposed, dbias, dbelow = sums
            sources = self._sources(start)
            dz = jnp.where(self.chunks.at(start, values) > 0, self.chunks.at(start, dvalues), 0)
            if not self.reads_pixels:
                dbelow = add_rows(dbelow, sources, dz @ transposed)
            return dtransposed + dz.T @ self._inputs(sources), dbias + dz.sum(axis=0), dbelow

        shapes = transposed, self.weights.bias, None if self.reads_pixels else self.below.values
        dtransposed, dbias, dbelow = self.chunks.fold(add, jax.tree.map(jnp.zeros_like, shapes))
        return Weights(dtransposed.T, dbias), dbelow

    def _forward_whole(self) -> Table:
        """The plain convolution, whose table has a row for every window."""
        y = self._convolve(self._images(), self.weights.matrix)
        values = jax.nn.relu(y + self.weights.bias[None])
        padding = (0, len(self.chunks.entries) - len(values)), (0, 0)
        return Table(jnp.pad(values, padding), _in_order(self.rows.shape))

    def _backward_whole(self, values: Array, dvalues: Array) -> tuple[Weights, Array | None]:
        dz = jnp.where(values > 0, dvalues, 0)[: self.rows.size]
        images, matrix = self._images(), self.weights.matrix
        if self.reads_pixels:
            _, pullback = jax.vjp(lambda matrix: self._convolve(images, matrix), matrix)
            return Weights(pullback(dz)[0], dz.sum(axis=0)), None
        _, pullback = jax.vjp(self._convolve, images, matrix)
        dimages, dmatrix = jax.lax.optimization_barrier(pullback(dz))
        dbelow = add_rows(jnp.zeros_like(self.below.values), self.below.rows, dimages)
        return Weights(dmatrix, dz.sum(axis=0)), dbelow

    def _images(self) -> Float[Array, "batch height width inputs"]:
        if not self.reads_pixels:
            return take_rows(*self.below)
        pixels = pixels_of(self.below.values).astype(jnp.float32)
        return pixels.reshape(*self.below.rows.shape, -1)

    def _convolve(self, images: Array, matrix: Array) -> Float[Array, "windows outputs"]:
        filters = matrix.reshape(self.size, self.size, images.shape[-1], -1)
        return convolve(images, filters, self.stride).reshape(self.rows.size, -1)

    def _sources(self, start: Array) -> Int[Array, "chunk size*size"]:
        """The rows of the table below that each window of a chunk covers."""
        _, height, width = self.rows.shape
        _, height_below, width_below = self.below.rows.shape
        line, x = _divide(self.chunks.at(start), width)
        example, y = _divide(line, height)
        corners = (example * height_below + y * self.stride) * width_below + x * self.stride
        steps = np.arange(self.size, dtype=np.int32)
        offsets = (steps[:, None] * width_below + steps).reshape(1, -1)
        rows = look_up(self.below.rows.reshape(-1), corners[:, None] + offsets)
        return jax.lax.optimization_barrier(rows)

    def _inputs(self, sources: Array) -> Float[Array, "chunk inputs"]:
        x = take_rows(self.below.values, sources).reshape(len(sources), -1)
        return pixels_of(x).astype(jnp.float32) if self.reads_pixels else x


def _divide(x: Array, divisor: int) -> tuple[Array, Array]:
    """`divmod`, without its care for negative numbers."""
    return jax.lax.div(x, jnp.int32(divisor)), jax.lax.rem(x, jnp.int32(divisor))


def _in_order(shape: tuple[int, ...]) -> Array:
    """The map of a table that has a row for every pixel."""
    return jnp.arange(math.prod(shape), dtype=jnp.int32).reshape(shape)
