"""Packs images of bytes into square blocks of 32-bit words, which a CPU handles faster."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt8, UInt32

# A block is BLOCK × BLOCK pixels of every channel, so that each row of it is one word.
BLOCK = 4


def cut_into_blocks(
    images: UInt8[Array, "batch channels h w"], group: int = 1
) -> UInt32[Array, "batch height width words"]:
    """Cuts images into squares of `group` × `group` blocks.

    A square's words are ordered by block, then by channel, then by row. Pixels beyond the last
    whole square are dropped.
    """
    side = BLOCK * group
    batch, channels = images.shape[:2]
    height, width = (pixels // side for pixels in images.shape[2:])
    images = images[:, :, : height * side, : width * side]
    images = images.reshape(batch, channels, height, group, BLOCK, width, group, BLOCK)
    words = jax.lax.bitcast_convert_type(images, jnp.uint32).transpose(0, 2, 5, 3, 6, 1, 4)
    # Without the barrier, XLA would fuse the packing away and move single bytes.
    words = jax.lax.optimization_barrier(words.reshape(-1, channels * BLOCK))
    return words.reshape(batch, height, width, -1)


def pixels_of(words: UInt32[Array, "*places words"]) -> UInt8[Array, "*places pixels"]:
    """The bytes of the words, in order."""
    return jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*words.shape[:-1], -1)
