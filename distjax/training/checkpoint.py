"""One run's arrays, out of an engine into a checkpoint's folder and back.

The frames travel a slab at a time, so the ring is never in memory twice. They are stored without
the ring's padding.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from distjax.runs.storage import load_tree, save_tree
from distjax.runtime.engine import Engine
from distjax.training.step import LoopState

SLAB_BYTES = 256 << 20


def save_state(folder: Path, engine: Engine, member: int, on_step: Callable[[], None]) -> None:
    """Writes the `weights`, `learner` and `replay` parts."""
    index, state = engine.placement.index(member), engine.state
    for part, tree in _parts(state).items():
        save_tree(folder / part, _pick(tree, index))
    frames = state.replay.ring.frames
    (rows, envs, _), size = engine.shapes.replay.ring.frames.shape, math.prod(engine.spec.shape)
    written = min(rows, int(np.asarray(state.replay.ring.clock)[index]))
    slab_rows = min(rows, math.ceil(SLAB_BYTES / (envs * size * frames.dtype.itemsize)))
    for start in range(0, written, slab_rows):
        count = min(slab_rows, written - start)
        shape = count, envs, size
        slab = _read_slab(frames, index, np.int32(start), shape, engine.placement.frames_layout)
        save_tree(folder / "replay" / f"frames-{start}-{start + count}", {"frames": slab})
        on_step()


def restore_state(folder: Path, engine: Engine, member: int, on_step: Callable[[], None]) -> None:
    """Reads them into a started engine."""
    index, frames = engine.placement.index(member), engine.state.replay.ring.frames

    def like(x: jax.Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape[len(index) :], x.dtype, sharding=x.sharding)

    parts = {
        part: _place(tree, index, load_tree(folder / part, jax.tree.map(like, tree)))
        for part, tree in _parts(engine.state).items()
    }
    for path in folder.glob("replay/frames-*"):
        start, end = map(int, path.name.split("-")[1:])
        shape = (end - start, frames.shape[-2], math.prod(engine.spec.shape))
        wanted = jax.ShapeDtypeStruct(shape, frames.dtype, sharding=frames.sharding)
        slab = load_tree(path, {"frames": wanted})["frames"]
        frames = _write_slab(frames, index, np.int32(start), slab).block_until_ready()
        on_step()
    train, keys = parts["learner"]["train"], parts["learner"]["keys"]
    state = LoopState(train._replace(params=parts["weights"]), parts["replay/steps"], keys)
    engine.state = state.with_frames(frames)


def _parts(state: LoopState) -> dict[str, Any]:
    return {
        "weights": state.train.params,
        "learner": {"train": state.train._replace(params=None), "keys": state.keys},
        "replay/steps": state.with_frames(None).replay,
    }


def _pick(tree: Any, index: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x[index], tree) if index else tree


def _place(tree: Any, index: tuple[int, ...], part: Any) -> Any:
    return jax.tree.map(lambda x, y: x.at[index].set(y), tree, part) if index else part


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
