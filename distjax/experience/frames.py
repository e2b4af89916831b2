"""A ring that stores each frame once, and the one function that stacks them."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from distjax.config.spec import Spec

TILE = 128


class FrameRing(NamedTuple):
    """Row `t % rows` holds vector step t of every environment.

    Attributes:
        frames: Flat, and as long as `padded_size` says.
        ages: Steps since the episode's first frame.
        clock: Vector steps written.
    """

    frames: Shaped[Array, "rows envs size"]
    ages: Int[Array, "rows envs"]
    clock: Int[Array, ""]


def padded_size(spec: Spec) -> int:
    """A TPU pads a last axis to whole tiles, or else transposes the ring to pad less.

    So a large frame is stored in whole tiles already. Small ones would grow too much.
    """
    size = math.prod(spec.shape)
    return size if size < 16 * TILE else size + -size % TILE


def empty_ring(spec: Spec, rows: int, envs: int) -> FrameRing:
    """A ring with nothing in it."""
    frames = jnp.zeros((rows, envs, padded_size(spec)), spec.dtype)
    return FrameRing(frames, jnp.zeros((rows, envs), jnp.int32), jnp.int32(0))


def push(ring: FrameRing, frame: Array, first: Bool[Array, " envs"]) -> FrameRing:
    """Writes one frame for each environment over the oldest row."""
    rows, envs, size = ring.frames.shape
    row = ring.clock % rows
    age = jnp.where(first | (ring.clock == 0), 0, ring.ages[(row - 1) % rows] + 1)
    flat = frame.reshape(envs, -1).astype(ring.frames.dtype)
    frames = ring.frames.at[row].set(jnp.pad(flat, ((0, 0), (0, size - flat.shape[1]))))
    return FrameRing(frames, ring.ages.at[row].set(age), ring.clock + 1)


def stacks(
    ring: FrameRing, spec: Spec, rows: Int[Array, " batch"], envs: Int[Array, " batch"]
) -> Shaped[Array, "batch ..."]:
    """The observations that end at these places. An episode's first frame pads its start."""
    back = jnp.minimum(jnp.arange(spec.stack)[None, ::-1], ring.ages[rows, envs][:, None])
    earlier, size = (rows[:, None] - back) % len(ring.frames), math.prod(spec.shape)
    frames = ring.frames[earlier, envs[:, None], :size]
    return frames.reshape(len(rows), *spec.observation_shape)


def newest(ring: FrameRing, spec: Spec, envs: Int[Array, " batch"] | None = None) -> Array:
    """What some or all of the environments show now."""
    envs = jnp.arange(ring.frames.shape[1]) if envs is None else envs
    return stacks(ring, spec, jnp.full_like(envs, (ring.clock - 1) % len(ring.frames)), envs)
