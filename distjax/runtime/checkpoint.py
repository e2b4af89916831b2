"""One run's arrays, out of an engine into a checkpoint's folder and back.

The frames travel a slab at a time, so that they are never in memory twice. They are stored
without the ring's padding.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from distjax.config.spec import Spec
from distjax.runs.storage import load_frames, load_tree, save_frames, save_tree
from distjax.runtime.engine import Engine

SLAB_BYTES = 256 << 20
Heartbeat = Callable[[], None]


def save_state(folder: Path, engine: Engine, member: int) -> None:
    """Writes all but the frames."""
    index = engine.placement.index(member)
    for part, tree in engine.state.saved_parts().items():
        if jax.tree.leaves(tree):
            save_tree(folder / part, jax.tree.map(lambda x: x[index], tree) if index else tree)


def restore_state(folder: Path, engine: Engine, member: int, clock: int) -> None:
    """Reads all but the frames into a started engine."""
    index, state = engine.placement.index(member), engine.state

    def like(x: jax.Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape[len(index) :], x.dtype, sharding=x.sharding)

    parts = state.saved_parts()
    for part, tree in parts.items():
        # Before format 3 no explorer had a state, and a fresh one serves.
        if part != "explorer" or (folder / part).exists():
            loaded = load_tree(folder / part, jax.tree.map(like, tree))
            parts[part] = jax.tree.map(
                lambda x, y: x.at[index].set(y) if index else y, tree, loaded
            )
    clocks = jax.device_put(np.full(engine.placement.runs, clock, np.int32), state.clock.sharding)
    engine.state = state.restored(parts, clocks).with_frames(state.frames)


def save_ring(
    folder: Path, engine: Engine, member: int, spec: Spec, clock: int, heartbeat: Heartbeat
) -> None:
    """Writes the frames of the `clock` steps so far, or of as many as the ring holds."""
    index, frames = engine.placement.index(member), engine.state.frames
    (rows, envs), size = frames.shape[-3:-1], math.prod(spec.shape)
    slab_rows = math.ceil(SLAB_BYTES / (envs * size * frames.dtype.itemsize))
    for start in range(0, min(rows, clock), slab_rows):
        shape = min(slab_rows, min(rows, clock) - start), envs, size
        save_frames(
            folder, start, _read_slab(frames, index, np.int32(start), shape, frames.sharding)
        )
        heartbeat()


def restore_ring(
    folder: Path, engine: Engine, member: int, spec: Spec, heartbeat: Heartbeat
) -> None:
    """Reads the frames into a started engine."""
    like = engine.shapes.frames
    for start, slab in load_frames(folder, like.shape[-2], spec, like.sharding):
        write_frames(engine, member, start, slab)
        heartbeat()


def write_frames(engine: Engine, member: int, start: int, slab: Any) -> None:
    """Puts `[rows, envs, size]` into one run's ring."""
    frames = _write_slab(engine.state.frames, engine.placement.index(member), np.int32(start), slab)
    engine.state = engine.state.with_frames(frames.block_until_ready())


@functools.partial(jax.jit, static_argnums=(1, 3, 4))
def _read_slab(
    frames: jax.Array, index: tuple[int, ...], start: jax.Array, shape: tuple[int, ...], layout: Any
) -> jax.Array:
    slab = jax.lax.dynamic_slice(frames, (*index, start, 0, 0), (1,) * len(index) + shape)
    return jax.lax.with_sharding_constraint(slab.reshape(shape), layout)


@functools.partial(jax.jit, static_argnums=1, donate_argnums=0)
def _write_slab(
    frames: jax.Array, index: tuple[int, ...], start: jax.Array, slab: jax.Array
) -> jax.Array:
    slab = jax.numpy.pad(slab, ((0, 0), (0, 0), (0, frames.shape[-1] - slab.shape[-1])))
    return jax.lax.dynamic_update_slice(frames, slab[(None,) * len(index)], (*index, start, 0, 0))
