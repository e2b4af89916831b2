"""A function of each cell of a batch of images, computed once for each distinct cell.

It is for layers whose windows do not overlap. Those that do overlap are in `distinct`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped, UInt32

from distjax.ops.kernels.loops import Chunks, kernel
from distjax.ops.kernels.rows import add_rows, look_up, take_rows
from distjax.ops.kernels.windows import Windows, find_windows

# A chunk's pixels, as floats, then fit a core's own cache.
CHUNK_WORDS = 1 << 15

# From weights, cells `[n, words]` and their labels `[n]`, to float32 `[n, outputs]`.
CellFunction = Callable[[Any, Array, Array], Array]


def map_distinct(
    function: CellFunction,
    weights: Any,
    cells: UInt32[Array, "batch height width words"],
    labels: Shaped[Array, " batch"],
) -> Float[Array, "batch height width outputs"]:
    """`function` of each cell and its example's label. Only the weights take a gradient."""
    return _map(function, (cells, labels), weights)


def _forward(function: CellFunction, batch: Any, weights: Any) -> tuple[Array, Any]:
    cells, labels = batch
    (windows,) = find_windows(cells, [(1, 1)], labels)
    chunks, compute = _in_chunks(function, cells, labels, windows)
    outputs = jax.eval_shape(compute, weights, 0).shape[1]
    table = chunks.fill(lambda start: compute(weights, start), outputs)
    return take_rows(table, windows.rows), (cells, labels, windows)


def _backward(function: CellFunction, weights: Any, saved: Any, dy: Array) -> Any:
    cells, labels, windows = saved
    chunks, compute = _in_chunks(function, cells, labels, windows)
    dtable = add_rows(jnp.zeros((len(chunks.entries), dy.shape[-1]), dy.dtype), windows.rows, dy)

    def add(start: Array, sums: Any) -> Any:
        _, pullback = jax.vjp(lambda weights: compute(weights, start), weights)
        return jax.tree.map(jnp.add, sums, *pullback(chunks.at(start, dtable)))

    return None, chunks.fold(add, jax.tree.map(jnp.zeros_like, weights))


_map = kernel(_forward, _backward)


def _in_chunks(
    function: CellFunction, cells: Array, labels: Array, windows: Windows
) -> tuple[Chunks, Callable[[Any, Any], Array]]:
    _, height, width, words = cells.shape
    chunks = Chunks(windows.distinct, windows.total, CHUNK_WORDS // words)

    def compute(weights: Any, start: Array) -> Array:
        numbers = chunks.at(start)
        their_labels = jax.lax.optimization_barrier(look_up(labels, numbers // (height * width)))
        return function(weights, take_rows(cells.reshape(-1, words), numbers), their_labels)

    return chunks, compute
