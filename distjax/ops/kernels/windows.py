"""Finds the windows of a batch of images that repeat another example's at the same place.

Images are cut into square blocks, and each block is compared with the other examples' blocks at
its place. Two windows are equal if all that they cover is equal, so comparing the blocks settles
the windows of every layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8, UInt32

from distjax.ops.kernels.rows import look_up, take_rows

# A block is BLOCK × BLOCK pixels of every channel, so that each row of it is one 32-bit word.
BLOCK = 4
# Examples are compared within groups, so that a set of them is the bits of one word.
GROUP = 32


class Windows(NamedTuple):
    """One layer's windows, numbered by place and then by example.

    Attributes:
        distinct: The numbers of the windows that repeat no earlier one, and then zeros.
        total: How many windows are distinct.
        rows: For each window, where in `distinct` it or its equal is.
    """

    distinct: Int[Array, " windows"]
    total: Int[Array, ""]
    rows: Int[Array, "height width batch"]


def cut_into_blocks(images: UInt8[Array, "batch channels h w"]) -> UInt32[Array, "_ _ batch words"]:
    """`[height, width, batch, channels × BLOCK]`. Pixels past the last whole block are left out."""
    batch, channels = images.shape[:2]
    height, width = (side // BLOCK for side in images.shape[2:])
    images = images[:, :, : height * BLOCK, : width * BLOCK]
    images = images.reshape(batch, channels, height, BLOCK, width, BLOCK)
    words = jax.lax.bitcast_convert_type(images, jnp.uint32).transpose(2, 4, 0, 1, 3)
    # Without the barrier XLA would move the bytes one by one.
    return jax.lax.optimization_barrier(words.reshape(height, width, batch, -1))


def find_windows(
    blocks: UInt32[Array, "height width batch words"], layers: Sequence[tuple[int, int]]
) -> list[Windows]:
    """The windows of each layer, given as (size, stride). The first layer's are in blocks."""
    equals, everyone, found = _equal_blocks(blocks), ~np.uint32(0), []
    for size, stride in layers:
        equals = jax.lax.reduce_window(
            equals, everyone, jax.lax.bitwise_and, (size, size, 1), (stride, stride, 1), "VALID"
        )
        found.append(_list_distinct(equals))
    return found


def hash_blocks(blocks: UInt32[Array, "*places words"]) -> UInt32[Array, "*places"]:
    """One word for each block, which is cheaper to compare with all the others."""
    shape = 2, *(1,) * (blocks.ndim - 1), blocks.shape[-1]
    odd = np.random.default_rng(0).integers(1 << 32, size=shape, dtype=np.uint32) | 1
    mixed = blocks * odd[0]
    return ((mixed ^ mixed >> 16) * odd[1]).sum(axis=-1, dtype=jnp.uint32)


def _equal_blocks(blocks: Array) -> UInt32[Array, "height width batch"]:
    """For each block, a word whose bit i says that member i of its group has the same block."""
    height, width, batch, words = blocks.shape
    members = min(batch, GROUP)
    bits = np.uint32(1) << np.arange(members, dtype=np.uint32)
    hashes = jax.lax.optimization_barrier(hash_blocks(blocks))
    hashes = jnp.pad(hashes, ((0, 0), (0, 0), (0, -batch % members))).reshape(-1, members)
    equals = jnp.where(hashes[:, :, None] == hashes[:, None], bits[None, None], 0)
    equals = equals.sum(axis=-1, dtype=jnp.uint32).reshape(height, width, -1)[:, :, :batch]
    # Very rarely, unequal blocks have the same hash. Then nothing in this batch is shared.
    blocks = blocks.reshape(-1, words)
    confirmed = (take_rows(blocks, _first_equal(equals)) == blocks).all(axis=-1)
    alone = bits[np.arange(batch) % members]
    return jnp.where(jax.lax.optimization_barrier(confirmed).all(), equals, alone[None, None])


def _first_equal(equals: UInt32[Array, "height width batch"]) -> Int[Array, " windows"]:
    """For each window, the number of the first that equals it: its own, if it is distinct."""
    lowest_bit = jax.lax.population_count(~equals & (equals - 1)).astype(jnp.int32)
    own_bit = np.arange(equals.shape[-1], dtype=np.int32)[None, None] % GROUP
    numbers = jnp.arange(equals.size, dtype=jnp.int32)
    return jax.lax.optimization_barrier(numbers + (lowest_bit - own_bit).reshape(-1))


def _list_distinct(equals: UInt32[Array, "height width batch"]) -> Windows:
    numbers, first = jnp.arange(equals.size, dtype=jnp.int32), _first_equal(equals)
    is_distinct = first == numbers
    row = jnp.cumsum(is_distinct, dtype=jnp.int32) - 1
    places = jnp.where(is_distinct, row, len(numbers))
    distinct = jnp.zeros_like(numbers).at[places].set(numbers, mode="drop")
    return Windows(distinct, row[-1] + 1, look_up(row, first).reshape(equals.shape))
