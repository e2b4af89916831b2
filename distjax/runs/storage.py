"""Trees of arrays on disk, through Orbax, under names that do not depend on Python's classes."""

import contextlib
import errno
import functools
import logging
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from distjax.config.errors import ConfigError
from distjax.config.spec import Spec


def save_tree(path: Path, tree: Any) -> None:
    """Writes a tree, or raises an `OSError`. With several hosts, all call this together."""
    with _one_error(), ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(path.absolute(), by_name(tree))


@contextlib.contextmanager
def _one_error() -> Iterator[None]:
    """Each of Orbax's threads would print its own traceback of the error that is raised here."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    _hush_late_writes()
    logging.getLogger("absl").addFilter(has_no_traceback)
    try:
        yield
    except (OSError, ValueError) as error:
        # TensorStore gives its status code only as the first word of a ValueError.
        if str(error).startswith("RESOURCE_EXHAUSTED"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise error if isinstance(error, OSError) else OSError(str(error)) from None
    finally:
        logging.getLogger("absl").removeFilter(has_no_traceback)


@functools.cache
def _hush_late_writes() -> None:
    """After an error, the writes that were under way report to an event loop that is closed."""
    show = sys.unraisablehook

    def show_others(unraisable: Any) -> None:
        traceback = unraisable.exc_traceback
        if traceback is None or traceback.tb_frame.f_code.co_name != "call_soon_threadsafe":
            show(unraisable)

    sys.unraisablehook = show_others


def load_tree(path: Path, like: Any, optional: str | tuple[str, ...] = ()) -> Any:
    """Reads a tree of the shapes in `like`: onto its shardings if it has any, else into NumPy.

    Stored arrays whose names start with `optional` need not be in `like`.
    """
    wanted = by_name(like)
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        stored = checkpointer.metadata(path.absolute()).item_metadata.tree
        for name in sorted(wanted.keys() | {x for x in stored if not x.startswith(optional)}):
            was, now = (getattr(tree.get(name), "shape", "absent") for tree in (stored, wanted))
            if was != now:
                raise ConfigError(f"{path} does not fit this agent: {name} was {was}, now {now}")
        arguments = {name: _restore_as(wanted.get(name)) for name in stored}
        loaded = checkpointer.restore(path.absolute(), ocp.args.PyTreeRestore(None, arguments))
    return jax.tree.unflatten(jax.tree.structure(like), [loaded[name] for name in wanted])


def fitting_arrays(path: Path, like: Any) -> tuple[dict[str, Any], list[str]]:
    """The stored arrays that have a name and a shape in `like`, and the other names in `like`."""
    wanted = by_name(like)
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        stored = checkpointer.metadata(path.absolute()).item_metadata.tree
    fits = {k: x for k, x in wanted.items() if getattr(stored.get(k), "shape", None) == x.shape}
    return load_tree(path, fits, ""), [name for name in wanted if name not in fits]


def save_frames(checkpoint: Path, start: int, slab: jax.Array) -> None:
    """Writes the rows of a replay's frames from `start` on."""
    save_tree(checkpoint / "replay" / f"frames-{start}-{start + len(slab)}", {"frames": slab})


def load_frames(
    checkpoint: Path, envs: int, spec: Spec, sharding: Any = None
) -> Iterator[tuple[int, Any]]:
    """Each slab that `save_frames` wrote, after its first row."""
    for path in checkpoint.glob("replay/frames-*"):
        start, end = map(int, path.name.split("-")[1:])
        shape = end - start, envs, math.prod(spec.shape)
        like = jax.ShapeDtypeStruct(shape, spec.dtype, sharding=sharding)
        yield start, load_tree(path, {"frames": like})["frames"]


def _restore_as(leaf: Any) -> ocp.RestoreArgs:
    if getattr(leaf, "sharding", None) is None:
        return ocp.RestoreArgs(restore_type=np.ndarray)
    return ocp.ArrayRestoreArgs(sharding=leaf.sharding)


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves of a tree, by the dotted names that they are stored under."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
