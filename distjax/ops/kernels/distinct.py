"""Convolutions with ReLUs, computed once for each distinct window of a batch of images.

Most of an Atari batch is the same background. A layer gathers its distinct windows and multiplies
them by its weights in one product. XLA needs that product's size in advance, so a few sizes are
compiled, and each batch takes the smallest that fits. If none fits, the layer is a plain
convolution.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from distjax.machine import usable_cores
from distjax.ops.kernels.blocks import BLOCK, cut_into_blocks, pixels_of
from distjax.ops.kernels.convolution import convolve
from distjax.ops.kernels.loops import make_kernel
from distjax.ops.kernels.norm import centred, norm_relu
from distjax.ops.kernels.rows import add_rows, look_up, take_rows
from distjax.ops.kernels.windows import Windows, find_windows

# The compiled sizes, as shares of a layer's windows. Each one adds to the time of compilation.
# Later layers see more of the image, so fewer of their windows repeat.
FIRST_CAPACITIES = (1 / 8, 1 / 4, 3 / 8, 1 / 2)
LATER_CAPACITIES = (1 / 3, 1 / 2, 5 / 8, 3 / 4)
# Above this share the plain convolution is faster, since it makes better use of several cores.
MOST_DISTINCT = 1.5 / usable_cores()

# Each layer's window size and stride.
Geometry = tuple[tuple[int, int], ...]


class Weights(NamedTuple):
    """A convolution as a matrix product, and the scale and offset of its layer norm, if any."""

    matrix: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]
    norm: tuple[Array, Array] | None = None


class IndexedImages(NamedTuple):
    """A batch of images, in which an example's pixel at (y, x) is `values[rows[example, y, x]]`."""

    values: Array
    rows: Int[Array, "batch height width"]


def convolve_distinct(
    images: UInt8[Array, "batch channels h w"],
    layers: Sequence[tuple[Float[Array, "size size inputs outputs"], Float[Array, " outputs"]]],
    strides: Sequence[int],
    norms: Sequence[tuple[Array, Array] | None] = (),
) -> Float[Array, "batch _ _ outputs"]:
    """Unpadded convolutions, given as (kernel, bias), each followed by a ReLU. All in float32.

    `norms` are the (scale, offset) of a layer norm over the channels, before each ReLU. The first
    layer's size and stride must be multiples of `BLOCK`.
    """
    (first, bias), *later = layers
    size = len(first) // BLOCK
    # The first layer's pixels are blocks, whose bytes are ordered by channel, row and column.
    first = first.reshape(size, BLOCK, size, BLOCK, *first.shape[2:]).transpose(0, 2, 4, 1, 3, 5)
    layers, strides = [(first, bias), *later], [strides[0] // BLOCK, *strides[1:]]
    weights = [
        Weights(filters.reshape(-1, len(bias)), bias, norm)
        for (filters, bias), norm in itertools.zip_longest(layers, norms)
    ]
    weights = [
        x if x.norm is None else Weights(centred(x.matrix), centred(x.bias), x.norm)
        for x in weights
    ]
    sizes = [len(filters) for filters, _ in layers]
    return _convolve(tuple(zip(sizes, strides, strict=True)), images, weights)


def capacities(windows: int, first_layer: bool) -> list[int]:
    """The numbers of distinct windows for which a layer's product is compiled."""
    shares = FIRST_CAPACITIES if first_layer else LATER_CAPACITIES
    return sorted({math.ceil(windows * min(share, MOST_DISTINCT)) for share in shares})


def _forward(geometry: Geometry, images: Array, weights: list[Weights]) -> tuple[Array, Any]:
    # The barrier keeps the replay's gather from being fused with the cutting, which slows both.
    blocks = cut_into_blocks(jax.lax.optimization_barrier(images))
    found = find_windows(blocks, geometry)
    outputs = [IndexedImages(blocks.reshape(-1, blocks.shape[-1]), _in_order(blocks.shape[:3]))]
    sources, sums = [], []
    for shape, windows, layer_weights in zip(geometry, found, weights, strict=True):
        sources.append(_find_sources(*shape, outputs[-1], windows))
        output, before_norm = _Layer(
            *shape, outputs[-1], windows, sources[-1], layer_weights
        ).forward()
        outputs.append(output)
        sums.append(before_norm)
    return take_rows(*outputs[-1]), (found, sources, outputs, sums)


def _backward(geometry: Geometry, weights: list[Weights], saved: Any, dy: Array) -> Any:
    found, sources, outputs, sums = saved
    # Windows that share a row add up their gradients in it.
    dvalues: Any = add_rows(jnp.zeros_like(outputs[-1].values), outputs[-1].rows, dy)
    gradients = []
    for i in reversed(range(len(geometry))):
        layer = _Layer(*geometry[i], outputs[i], found[i], sources[i], weights[i])
        kept = outputs[i + 1].values if sums[i] is None else sums[i]
        dweights, dvalues = layer.backward(kept, dvalues)
        gradients.append(dweights)
    return None, gradients[::-1]


_convolve = make_kernel(_forward, _backward)


class _Layer(NamedTuple):
    """One convolution of the images `below` it."""

    size: int
    stride: int
    below: IndexedImages
    windows: Windows
    sources: Int[Array, "capacity size*size"]
    weights: Weights

    def forward(self) -> tuple[IndexedImages, Array | None]:
        """The output, and the input of its layer norm if it has one."""
        return self._choose(self._forward_distinct, self._forward_plain)

    def backward(self, values: Array, dvalues: Array) -> tuple[Weights, Array | None]:
        """The gradients of the weights and of `below.values`, given that of the output.

        `values` are the input of the layer norm, or without one the output's.
        """
        return self._choose(self._backward_distinct, self._backward_plain, values, dvalues)

    def _choose(self, distinct: Callable[..., Any], plain: Any, *arguments: Array) -> Any:
        sizes = capacities(self.windows.rows.size, _holds_pixels(self.below))
        branches = [*(functools.partial(distinct, size) for size in sizes), plain]
        too_small = (self.windows.total > np.array(sizes, np.int32)).sum()
        return jax.lax.switch(too_small, branches, *arguments)

    def _forward_distinct(self, capacity: int) -> tuple[IndexedImages, Array | None]:
        unused = (0, self.windows.rows.size - capacity), (0, 0)
        activated = self._activate(self._gather(capacity) @ self.weights.matrix)
        values, before_norm = jax.tree.map(lambda x: jnp.pad(x, unused), activated)
        return IndexedImages(values, self.windows.rows), before_norm

    def _backward_distinct(
        self, capacity: int, values: Array, dvalues: Array
    ) -> tuple[Weights, Array | None]:
        dz, dnorm = self._activation_gradient(values[:capacity], dvalues[:capacity])
        # The barriers keep each product in the order of operands that a CPU is fastest at.
        dmatrix = jax.lax.optimization_barrier(dz.T @ self._gather(capacity)).T
        dweights = Weights(dmatrix, dz.sum(axis=0), dnorm)
        if _holds_pixels(self.below):
            return dweights, None
        dx = dz @ jax.lax.optimization_barrier(self.weights.matrix.T)
        return dweights, add_rows(jnp.zeros_like(self.below.values), self.sources[:capacity], dx)

    def _forward_plain(self) -> tuple[IndexedImages, Array | None]:
        values, before_norm = self._activate(self._convolve(self._images(), self.weights.matrix))
        return IndexedImages(values, _in_order(self.windows.rows.shape)), before_norm

    def _backward_plain(self, values: Array, dvalues: Array) -> tuple[Weights, Array | None]:
        dz, dnorm = self._activation_gradient(values, dvalues)
        images, matrix = self._images(), self.weights.matrix
        if _holds_pixels(self.below):
            _, pullback = jax.vjp(lambda matrix: self._convolve(images, matrix), matrix)
            return Weights(pullback(dz)[0], dz.sum(axis=0), dnorm), None
        _, pullback = jax.vjp(self._convolve, images, matrix)
        dimages, dmatrix = jax.lax.optimization_barrier(pullback(dz))
        dbelow = add_rows(jnp.zeros_like(self.below.values), self.below.rows, dimages)
        return Weights(dmatrix, dz.sum(axis=0), dnorm), dbelow

    def _activate(self, y: Array) -> tuple[Array, Array | None]:
        z, norm = y + self.weights.bias[None], self.weights.norm
        return (jax.nn.relu(z), None) if norm is None else (norm_relu(z, *norm, 1), z)

    def _activation_gradient(self, values: Array, dvalues: Array) -> tuple[Array, Any]:
        if self.weights.norm is None:
            return jnp.where(values > 0, dvalues, 0), None
        dz, *dnorm = jax.vjp(lambda *x: norm_relu(*x, 1), values, *self.weights.norm)[1](dvalues)
        return dz, tuple(dnorm)

    def _gather(self, capacity: int) -> Float[Array, "capacity inputs"]:
        x = take_rows(self.below.values, self.sources[:capacity]).reshape(capacity, -1)
        return pixels_of(x).astype(jnp.float32) if _holds_pixels(self.below) else x

    def _images(self) -> Float[Array, "batch height width inputs"]:
        if not _holds_pixels(self.below):
            return take_rows(*self.below)
        pixels = pixels_of(self.below.values).astype(jnp.float32)
        return pixels.reshape(*self.below.rows.shape, -1)

    def _convolve(self, images: Array, matrix: Array) -> Float[Array, "windows outputs"]:
        filters = matrix.reshape(self.size, self.size, images.shape[-1], -1)
        return convolve(images, filters, self.stride).reshape(self.windows.rows.size, -1)


def _find_sources(
    size: int, stride: int, below: IndexedImages, windows: Windows
) -> Int[Array, "capacity size*size"]:
    """The rows of `below.values` that each distinct window covers."""
    _, height, width = windows.rows.shape
    _, height_below, width_below = below.rows.shape
    most = capacities(windows.rows.size, _holds_pixels(below))[-1]
    line, x = _divide(windows.distinct[:most], width)
    example, y = _divide(line, height)
    corners = (example * height_below + y * stride) * width_below + x * stride
    steps = np.arange(size, dtype=np.int32)
    offsets = (steps[:, None] * width_below + steps).reshape(1, -1)
    return look_up(below.rows.reshape(-1), corners[:, None] + offsets)


def _holds_pixels(images: IndexedImages) -> bool:
    """The first layer's input is bytes packed into words, and takes no gradient."""
    return images.values.dtype == jnp.uint32


def _divide(x: Array, divisor: int) -> tuple[Array, Array]:
    """`divmod` for numbers that are not negative, which is faster."""
    return jax.lax.div(x, jnp.int32(divisor)), jax.lax.rem(x, jnp.int32(divisor))


def _in_order(shape: tuple[int, ...]) -> Array:
    """The `rows` of images in which every pixel has a row of its own."""
    return jnp.arange(math.prod(shape), dtype=jnp.int32).reshape(shape)
