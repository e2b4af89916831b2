"""A ring that stores each frame once, and the one function that stacks them."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from distjax.config.spec import Spec


class FrameRing(NamedTuple):
    """Row `t % rows` holds vector step t of every environment.

    Attributes:
        frames: Flat, because a TPU would pad 84×84.
        ages: Steps since the episode's first frame.
        clock: Vector steps written.
    """

    frames: Shaped[Array, "rows envs size"]
    ages: Int[Array, "rows envs"]
    clock: Int[Array, ""]


def empty_ring(spec: Spec, rows: int, envs: int) -> FrameRing:
    """A ring with nothing in it."""
    frames = jnp.zeros((rows, envs, math.prod(spec.shape)), spec.dtype)
    return FrameRing(frames, jnp.zeros((rows, envs), jnp.int32), jnp.int32(0))


def push(ring: FrameRing, frame: Array, first: Bool[Array, " envs"]) -> FrameRing:
    """Writes one frame for each environment over the oldest row."""
    rows, envs, _ = ring.frames.shape
    row = ring.clock % rows
    age = jnp.where(first | (ring.clock == 0), 0, ring.ages[(row - 1) % rows] + 1)
    frames = ring.frames.at[row].set(frame.reshape(envs, -1).astype(ring.frames.dtype))
    return FrameRing(frames, ring.ages.at[row].set(age), ring.clock + 1)


def stacks(
    ring: FrameRing, spec: Spec, rows: Int[Array, " batch"], envs: Int[Array, " batch"]
) -> Shaped[Array, "batch ..."]:
    """The observations that end at these places. An episode's first frame pads its start."""
    back = jnp.minimum(jnp.arange(spec.stack)[None, ::-1], ring.ages[rows, envs][:, None])
    frames = ring.frames[(rows[:, None] - back) % len(ring.frames), envs[:, None]]
    return frames.reshape(len(rows), *spec.observation_shape)


def newest(ring: FrameRing, spec: Spec, envs: Int[Array, " batch"] | None = None) -> Array:
    """What some or all of the environments show now."""
    envs = jnp.arange(ring.frames.shape[1]) if envs is None else envs
    return stacks(ring, spec, jnp.full_like(envs, (ring.clock - 1) % len(ring.frames)), envs)
