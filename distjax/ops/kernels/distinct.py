"""Convolutions with ReLUs, computed once for each distinct window of a batch of images.

Most of an Atari batch is the same background. Each layer's output is kept as a table with a row
for each distinct window, and a map from every window to its row. A layer is a loop that fills
its table a chunk at a time and stops after the last distinct window, so the work follows the
batch, and a batch in which nothing repeats fills the whole table.

JAX cannot differentiate a loop of unknown length in reverse, so the gradient is written out.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int, UInt8

from distjax.ops.kernels.rows import add_rows, look_up, take_rows
from distjax.ops.kernels.windows import BLOCK, Windows, cut_into_blocks, find_windows

# The multiplications in a chunk's product. Smaller chunks waste less on the last one's padding,
# and larger ones are easier to share between threads.
CHUNK_PRODUCTS = 1 << 23

# Each layer's window size and stride.
Geometry = tuple[tuple[int, int], ...]


class Weights(NamedTuple):
    """A convolution as a matrix product."""

    matrix: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]


class Table(NamedTuple):
    """A batch of images whose pixel at (y, x) of an example is `values[rows[y, x, example]]`."""

    values: Array
    rows: Int[Array, "height width batch"]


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
    weights = [Weights(kernel.reshape(-1, len(bias)), bias) for kernel, bias in layers]
    geometry = tuple((len(kernel), s) for (kernel, _), s in zip(layers, strides, strict=True))
    return _on_each_device(functools.partial(_convolve, geometry), images, weights)


def _on_each_device(function: Any, images: Array, weights: list[Weights]) -> Array:
    """Where the batch is split over devices, each looks for repeats in its own share."""
    mesh = jax.typeof(images).sharding.mesh
    if mesh.size <= 1 or mesh.manual_axes or len(images) % mesh.size:
        return function(images, weights)
    split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
    return jax.shard_map(
        function, mesh=mesh, in_specs=(split, whole), out_specs=split, check_vma=False
    )(images, weights)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(geometry: Geometry, images: Array, weights: list[Weights]) -> Array:
    return _convolve_and_save(geometry, images, weights)[0]


# Under `vmap` the runs take turns, since their loops have different lengths.
def _convolve_and_save(geometry: Geometry, images: Array, weights: list[Weights]) -> Any:
    y, saved = sequential_vmap(functools.partial(_forward, geometry))(images, weights)
    return y, (weights, *saved)


def _convolve_gradient(geometry: Geometry, saved: Any, dy: Array) -> Any:
    return None, sequential_vmap(functools.partial(_backward, geometry))(*saved, dy)


_convolve.defvjp(_convolve_and_save, _convolve_gradient)


@functools.partial(jax.jit, static_argnums=0)
def _forward(geometry: Geometry, images: Array, weights: list[Weights]) -> tuple[Array, Any]:
    blocks = cut_into_blocks(images)
    found = find_windows(blocks, geometry)
    values = blocks.reshape(-1, blocks.shape[-1])
    tables = [Table(values, jnp.arange(len(values), dtype=jnp.int32).reshape(blocks.shape[:3]))]
    for shape, windows, layer_weights in zip(geometry, found, weights, strict=True):
        tables.append(_Layer(*shape, tables[-1], windows, layer_weights).forward())
    return take_rows(tables[-1].values, tables[-1].rows.transpose(2, 0, 1)), (found, tables)


def _backward(
    geometry: Geometry, weights: list[Weights], found: list[Windows], tables: list[Table], dy: Array
) -> list[Weights]:
    top = tables[-1]
    # Windows that share a row add up their gradients in it.
    dvalues: Any = add_rows(jnp.zeros_like(top.values), top.rows.transpose(2, 0, 1), dy)
    gradients = []
    for i in reversed(range(len(geometry))):
        layer = _Layer(*geometry[i], tables[i], found[i], weights[i])
        dweights, dvalues = layer.backward(tables[i + 1].values, dvalues)
        gradients.append(dweights)
    return gradients[::-1]


class _Layer:
    """One convolution of the table below it."""

    def __init__(
        self, size: int, stride: int, below: Table, windows: Windows, weights: Weights
    ) -> None:
        self.size, self.stride, self.below = size, stride, below
        self.windows, self.weights = windows, weights
        most = windows.rows.size
        chunks = min(most, -(-most * weights.matrix.size // CHUNK_PRODUCTS))
        self.chunk = -(-most // chunks)
        self.distinct = jnp.pad(windows.distinct, (0, -most % self.chunk))
        # A block's row in the lowest table is words of pixels, which take no gradient.
        self.reads_pixels = below.values.dtype == jnp.uint32

    def forward(self) -> Table:
        matrix, bias = self.weights

        def fill(start: Array, values: Array) -> Array:
            y = jax.nn.relu(self._inputs(self._sources(start)) @ matrix + bias[None])
            return jax.lax.dynamic_update_slice_in_dim(values, y, start, 0)

        empty = jnp.zeros((len(self.distinct), len(bias)), jnp.float32)
        return Table(self._for_each_chunk(fill, empty), self.windows.rows)

    def backward(self, values: Array, dvalues: Array) -> tuple[Weights, Array | None]:
        """From this layer's table and its gradient, those of the weights and the table below."""
        transposed = jax.lax.optimization_barrier(self.weights.matrix.T)

        def add(start: Array, sums: Any) -> Any:
            dtransposed, dbias, dbelow = sums
            sources = self._sources(start)
            dz = jnp.where(self._slice(values, start) > 0, self._slice(dvalues, start), 0)
            if not self.reads_pixels:
                dbelow = add_rows(dbelow, sources, dz @ transposed)
            return dtransposed + dz.T @ self._inputs(sources), dbias + dz.sum(axis=0), dbelow

        shapes = transposed, self.weights.bias, None if self.reads_pixels else self.below.values
        dtransposed, dbias, dbelow = self._for_each_chunk(add, jax.tree.map(jnp.zeros_like, shapes))
        return Weights(dtransposed.T, dbias), dbelow

    def _for_each_chunk(self, step: Any, state: Any) -> Any:
        chunks = jax.lax.div(self.windows.total + self.chunk - 1, jnp.int32(self.chunk))
        return jax.lax.fori_loop(0, chunks, lambda i, state: step(i * self.chunk, state), state)

    def _slice(self, x: Array, start: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(x, start, self.chunk, allow_negative_indices=False)

    def _sources(self, start: Array) -> Int[Array, "chunk size*size"]:
        """The rows of the table below that each window of a chunk covers."""
        _, width, batch = self.windows.rows.shape
        width_below = self.below.rows.shape[1]
        place, example = _divide(self._slice(self.distinct, start), batch)
        y, x = _divide(place, width)
        corners = (y * width_below + x) * self.stride * batch + example
        steps = np.arange(self.size, dtype=np.int32)
        offsets = (steps[:, None] * width_below + steps).reshape(1, -1) * batch
        rows = look_up(self.below.rows.reshape(-1), corners[:, None] + offsets)
        return jax.lax.optimization_barrier(rows)

    def _inputs(self, sources: Array) -> Float[Array, "chunk inputs"]:
        x = take_rows(self.below.values, sources)
        if self.reads_pixels:
            x = jax.lax.bitcast_convert_type(x, jnp.uint8)
        return x.reshape(self.chunk, -1).astype(jnp.float32)


def _divide(x: Array, divisor: int) -> tuple[Array, Array]:
    """`divmod`, without its care for negative numbers."""
    return jax.lax.div(x, jnp.int32(divisor)), jax.lax.rem(x, jnp.int32(divisor))
