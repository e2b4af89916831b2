"""Trees of arrays on disk, through Orbax, under names that do not depend on Python's classes."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from distjax.config.errors import ConfigError


def save_tree(path: Path, tree: Any) -> None:
    """Writes a tree. With several hosts, all call this together."""
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(path.absolute(), _by_name(tree))


def load_tree(path: Path, like: Any) -> Any:
    """Reads a tree of the shapes in `like`: onto its shardings if it has any, else into NumPy."""
    wanted = _by_name(like)
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        stored = checkpointer.metadata(path.absolute()).item_metadata.tree
        for name in sorted(stored.keys() | wanted.keys()):
            was, now = (getattr(tree.get(name), "shape", "absent") for tree in (stored, wanted))
            if was != now:
                raise ConfigError(f"{path} does not fit this agent: {name} was {was}, now {now}")
        arguments = {name: _restore_as(leaf) for name, leaf in wanted.items()}
        loaded = checkpointer.restore(path.absolute(), ocp.args.PyTreeRestore(None, arguments))
    return jax.tree.unflatten(jax.tree.structure(like), [loaded[name] for name in wanted])


def _restore_as(leaf: Any) -> ocp.RestoreArgs:
    if getattr(leaf, "sharding", None) is None:
        return ocp.RestoreArgs(restore_type=np.ndarray)
    return ocp.ArrayRestoreArgs(sharding=leaf.sharding)


def _by_name(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
