"""A JAX environment's observations as frames, laid out as those of a Gymnasium environment."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from distjax.config.errors import ConfigError
from distjax.config.spec import Spec
from distjax.envs.gym.masks import KEY as MASK
from distjax.envs.gym.spaces import VECTOR, group_leaves, is_composite, leaf_spaces


def named_leaves(observation: Any) -> dict[str, Any]:
    """The arrays of any tree, by their dotted paths and in the order of those."""
    leaves = jax.tree.leaves_with_path(observation)
    named = ((jax.tree_util.keystr(path, simple=True, separator="."), x) for path, x in leaves)
    return dict(sorted(named, key=lambda pair: pair[0]))


def observation_space(name: str, declared: Any, example: Any) -> Any:
    """The space that was declared, if the example fits it, or else the widest for its types."""
    leaves = named_leaves(example)
    if declared is None:
        boxes = {path: _widest_box(x) for path, x in leaves.items()}
        return boxes[""] if "" in boxes else spaces.Dict(list(boxes.items()))
    wanted = {path: space.shape for path, space in leaf_spaces(declared).items()}
    found = {path: x.shape for path, x in leaves.items()}
    is_plain = all(
        isinstance(x, spaces.Box | spaces.Discrete) for x in leaf_spaces(declared).values()
    )
    if wanted != found or not is_plain:
        raise ConfigError(
            f"the observation_space of {name} must be a Box, a Discrete or a Dict of those, with "
            f"the shapes of its observations, {found.get('', found)}; it is {declared}"
        )
    return declared


def _widest_box(x: Any) -> Any:
    if jnp.issubdtype(x.dtype, jnp.floating):
        return spaces.Box(-np.inf, np.inf, x.shape, np.float32)
    if x.dtype == bool:
        return spaces.Box(0, 1, x.shape, np.uint8)
    return spaces.Box(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, x.shape, x.dtype)


def frame_of(observation: Any, space: Any, spec: Spec) -> Array:
    """One observation as the replay stores it."""
    values, leaves = named_leaves(observation), list(leaf_spaces(space).items())
    groups = group_leaves(space, flatten=all(part.kind != "image" for part in spec.inputs))
    parts = []
    for part, (name, places) in zip(spec.inputs, groups.items(), strict=True):
        if name == VECTOR and is_composite(space):
            flat = [_flattened(values[leaves[i][0]], leaves[i][1]) for i in places]
            parts.append(jnp.concatenate([x.astype(part.dtype) for x in flat]))
        else:
            parts.append(jnp.asarray(values[leaves[places[0]][0]]).astype(part.dtype))
    if spec.kind != "packed":
        return parts[0]
    parts += [_legal_actions(values.get(MASK), spec).astype(jnp.uint8)] if spec.masked else []
    return jnp.concatenate([jax.lax.bitcast_convert_type(x, jnp.uint8).ravel() for x in parts])


def _flattened(x: Any, space: Any) -> Array:
    is_index = isinstance(space, spaces.Discrete)
    return jax.nn.one_hot(x - int(space.start), int(space.n)) if is_index else jnp.ravel(x)


def _legal_actions(mask: Any, spec: Spec) -> Array:
    """A mask that allows nothing, as at an episode's end, allows everything."""
    if mask is None:
        return jnp.ones(spec.num_actions, bool)
    if (legal := jnp.ravel(mask).astype(bool)).size != spec.num_actions:
        raise ConfigError(
            f"an {MASK} needs an entry for each of the {spec.num_actions} actions, not the shape "
            f"{list(jnp.shape(mask))}; --environment.masks off ignores it"
        )
    return legal | ~legal.any()
