"""The first two layers of the `patches` torso, computed once for each distinct cell of a batch.

A cell is a square of the image, and cells do not overlap. For windows that do, see `distinct`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped, UInt32

from distjax.ops.kernels.loops import Chunks, make_kernel
from distjax.ops.kernels.rows import add_rows, look_up, take_rows
from distjax.ops.kernels.windows import Windows, find_windows

# Small enough that a chunk's pixels, as floats, fit in a core's own cache.
CHUNK_WORDS = 1 << 15

# Maps a weight, cells `[n, words]` and their labels `[n]` to float32 `[n, hidden]`.
FirstLayer = Callable[[Array, Array, Array], Array]


def encode_distinct(
    first: FirstLayer,
    weights: tuple[Array, Float[Array, "outputs hidden"]],
    cells: UInt32[Array, "batch height width words"],
    labels: Shaped[Array, " batch"],
) -> Float[Array, "batch height width outputs"]:
    """`weights[1] @ ReLU(first(weights[0], cell, label))` for each cell.

    A label is a number that `first` needs from the whole image, such as its background.
    """
    return _encode(first, (cells, labels), weights)


def _forward(first: FirstLayer, batch: Any, weights: Any) -> tuple[Array, Any]:
    (cells, labels), (weight, matrix) = batch, weights
    (windows,) = find_windows(cells, [(1, 1)], labels)
    chunks, inputs = _in_chunks(cells, labels, windows)

    def fill(start: Array, tables: Any) -> Any:
        hidden = jax.nn.relu(first(weight, *inputs(start)))
        y = jnp.inner(hidden, matrix)
        return chunks.put(start, tables[0], y), chunks.put(start, tables[1], hidden)

    empty = tuple(jnp.zeros((len(chunks.entries), n), jnp.float32) for n in matrix.shape)
    table, hidden = chunks.fold(fill, empty)
    return take_rows(table, windows.rows), (cells, labels, windows, hidden)


def _backward(first: FirstLayer, weights: Any, saved: Any, dy: Array) -> Any:
    (weight, matrix), (cells, labels, windows, all_hidden) = weights, saved
    chunks, inputs = _in_chunks(cells, labels, windows)
    dtable = add_rows(jnp.zeros((len(chunks.entries), dy.shape[-1]), dy.dtype), windows.rows, dy)

    def add(start: Array, sums: Any) -> Any:
        hidden, drows = chunks.at(start, all_hidden), chunks.at(start, dtable)
        _, pullback = jax.vjp(lambda weight: first(weight, *inputs(start)), weight)
        (dweight,) = pullback(jnp.where(hidden > 0, drows @ matrix, 0))
        return sums[0] + dweight, sums[1] + drows.T @ hidden

    return None, chunks.fold(add, jax.tree.map(jnp.zeros_like, weights))


_encode = make_kernel(_forward, _backward)


def _in_chunks(cells: Array, labels: Array, windows: Windows) -> tuple[Chunks, Callable[..., Any]]:
    """The list of distinct cells, and a function that fetches one chunk's cells and labels."""
    _, height, width, words = cells.shape
    chunks = Chunks(windows.distinct, windows.total, CHUNK_WORDS // words)

    def inputs(start: Array) -> tuple[Array, Array]:
        numbers = chunks.at(start)
        their_labels = jax.lax.optimization_barrier(look_up(labels, numbers // (height * width)))
        return take_rows(cells.reshape(-1, words), numbers), their_labels

    return chunks, inputs
