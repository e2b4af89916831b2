"""Random shifts of images, after DrQ (Kostrikov et al. 2021), with one shift for a whole batch."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from distjax.config.spec import Spec


def random_shift(
    images: Shaped[Array, "batch ..."], key: Array, spec: Spec, pixels: int
) -> Shaped[Array, "batch ..."]:
    """Moves the images by up to `pixels` along each side, and fills in with black.

    A shift for each example, or a border that repeats the edge, takes a CPU ten times as long.
    """
    rows = images.ndim - (3 if spec.channels_last else 2)
    sides = rows, rows + 1
    padded = jnp.pad(images, [(pixels * (axis in sides),) * 2 for axis in range(images.ndim)])
    offsets = dict(zip(sides, jax.random.randint(key, (2,), 0, 2 * pixels + 1), strict=True))
    starts = [offsets.get(axis, jnp.int32(0)) for axis in range(images.ndim)]
    # Fused with what reads it, the slice would be taken pixel by pixel.
    return jax.lax.optimization_barrier(jax.lax.dynamic_slice(padded, starts, images.shape))
