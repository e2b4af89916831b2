"""Finds the windows of a batch of images that repeat another example's at the same place.

Each block of an image is compared with the other examples' blocks at the same position. The result
is a bit mask of the examples that are equal there. Two windows are equal if all their blocks are,
so a window's mask is the AND of the masks that it covers, in every layer.

The barriers stop XLA from fusing the steps, since it does not vectorise the fused loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped, UInt32

from distjax.machine import usable_cores
from distjax.ops.kernels.loops import list_true
from distjax.ops.kernels.rows import look_up, take_rows

# Examples are compared in groups of this many, so that a mask fits in one 32-bit word.
GROUP = 32
SMALLEST_BATCH, MOST_CORES = 8, 4


class Windows(NamedTuple):
    """One layer's windows, numbered by example and then by position.

    Attributes:
        distinct: The numbers of the windows that repeat no earlier one, padded with zeros.
        total: How many windows are distinct.
        rows: For each window, the index in `distinct` of the window that it equals.
    """

    distinct: Int[Array, " windows"]
    total: Int[Array, ""]
    rows: Int[Array, "batch height width"]


def search_pays(batch: int) -> bool:
    """False for a small batch, which repeats little, and for many cores, which it leaves idle."""
    return batch >= SMALLEST_BATCH and usable_cores() <= MOST_CORES


def find_windows(
    blocks: UInt32[Array, "batch height width words"],
    layers: Sequence[tuple[int, int]],
    labels: Shaped[Array, " batch"] | None = None,
) -> list[Windows]:
    """The windows of each layer, given as (size, stride). The first layer's are in blocks.

    Examples with unequal labels share no window.
    """
    equals, everyone, found = _equal_blocks(blocks), ~np.uint32(0), []
    if labels is not None:
        equals &= _equal_members(labels[:, None, None])
    for size, stride in layers:
        equals = jax.lax.reduce_window(
            equals, everyone, jax.lax.bitwise_and, (1, size, size), (1, stride, stride), "VALID"
        )
        found.append(_list_distinct(equals))
    return found


def hash_blocks(blocks: UInt32[Array, "*places words"]) -> UInt32[Array, "*places"]:
    """Hashes each block to one word, so that comparing all pairs of examples is cheap."""
    shape = 2, *(1,) * (blocks.ndim - 1), blocks.shape[-1]
    odd = np.random.default_rng(0).integers(1 << 32, size=shape, dtype=np.uint32) | 1
    mixed = blocks * odd[0]
    return ((mixed ^ mixed >> 16) * odd[1]).sum(axis=-1, dtype=jnp.uint32)


def _equal_blocks(blocks: Array) -> UInt32[Array, "batch height width"]:
    equals = _equal_members(jax.lax.optimization_barrier(hash_blocks(blocks)))
    # Very rarely, unequal blocks have the same hash. Then nothing in this batch is shared.
    rows = blocks.reshape(-1, blocks.shape[-1])
    confirmed = (take_rows(rows, _first_equal(equals)) == rows).all(axis=-1)
    alone = np.uint32(1) << _members(len(blocks)).astype(np.uint32)
    return jnp.where(jax.lax.optimization_barrier(confirmed).all(), equals, alone)


def _equal_members(x: Shaped[Array, "batch height width"]) -> UInt32[Array, "batch height width"]:
    """Masks in which bit i is set if example i of the group has the same value there."""
    batch, members = len(x), min(len(x), GROUP)
    x = jnp.pad(x.transpose(1, 2, 0), ((0, 0), (0, 0), (0, -batch % members)))
    groups = jax.lax.optimization_barrier(x.reshape(-1, members))
    bits = np.uint32(1) << np.arange(members, dtype=np.uint32)
    equals = jnp.where(groups[:, :, None] == groups[:, None], bits[None, None], 0)
    equals = jax.lax.optimization_barrier(equals.sum(axis=-1, dtype=jnp.uint32))
    return equals.reshape(x.shape)[:, :, :batch].transpose(2, 0, 1)


def _members(batch: int) -> np.ndarray:
    """Each example's index in its group."""
    return np.arange(batch, dtype=np.int32)[:, None, None] % GROUP


def _first_equal(equals: UInt32[Array, "batch height width"]) -> Int[Array, " windows"]:
    """For each window, the number of the first that equals it: its own, if it is distinct."""
    batch, height, width = equals.shape
    lowest_bit = jax.lax.population_count(~equals & (equals - 1)).astype(jnp.int32)
    back = (_members(batch) - lowest_bit).reshape(-1) * (height * width)
    return jax.lax.optimization_barrier(jnp.arange(equals.size, dtype=jnp.int32) - back)


def _list_distinct(equals: UInt32[Array, "batch height width"]) -> Windows:
    first = _first_equal(equals)
    distinct, total, row = list_true(first == jnp.arange(equals.size, dtype=jnp.int32))
    return Windows(distinct, total, look_up(row, first).reshape(equals.shape))
