"""Converts Gymnasium's spaces to a `Spec`, and to and from JSON."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from distjax.config.errors import ConfigError
from distjax.config.settings import EnvironmentSettings
from distjax.config.spec import Spec

MIN_IMAGE_SIDE = 5
# The network has outputs for every combination of a MultiDiscrete action.
MAX_COMBINATIONS = 4096
VECTOR = "vector"


def read_spec(name: str, env: Any, settings: EnvironmentSettings) -> Spec:
    """The spec of an environment, or a `ConfigError` that says why no agent can play it."""
    actions = _action_spec(name, getattr(env, "action_space", None))
    actions = replace(actions, stack=settings.stack)
    space, masked = without_text(getattr(env, "observation_space", None)), settings.masks == "on"
    _check_supported(name, space)
    leaves, parts = list(leaf_spaces(space).values()), []
    for part, places in group_leaves(space, settings.flatten).items():
        is_joined = part == VECTOR and is_composite(space)
        own = spaces.Tuple(leaves[place] for place in places) if is_joined else leaves[places[0]]
        parts.append(replace(actions, **_observation_fields(own), name=part))
    if masked or (is_composite(space) and parts[0].name != VECTOR):
        return actions.packed(tuple(parts), masked)
    return replace(parts[0], name="")


def _action_spec(name: str, space: Any) -> Spec:
    if isinstance(space, spaces.Discrete):
        return Spec((), int(space.n), first_action=int(space.start))
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if not isinstance(space, spaces.MultiDiscrete) or len(space.shape) != 1:
        kind = "continuous" if isinstance(space, spaces.Box) else type(space).__name__
        raise ConfigError(
            f"{name} has {kind} actions; these agents need a Discrete action space, or a "
            "MultiDiscrete or MultiBinary one with one axis"
        )
    if (count := math.prod(space.nvec.tolist())) > MAX_COMBINATIONS:
        raise ConfigError(
            f"{name} has {count:,} combinations of actions, and at most {MAX_COMBINATIONS:,} are "
            "supported: choose one dimension at each step instead"
        )
    ranges = zip(space.start.tolist(), space.nvec.tolist(), strict=True)
    return Spec((), count, action_ranges=tuple(ranges))


def is_composite(space: Any) -> bool:
    return isinstance(space, spaces.Tuple | spaces.Dict)


def without_text(space: Any) -> Any:
    """A Dict without its texts, such as MiniGrid's mission, if it has anything else."""
    if not isinstance(space, spaces.Dict):
        return space
    kept = [(key, x) for key, x in space.items() if np.dtype(x.dtype or float).kind != "U"]
    return spaces.Dict(kept) if 0 < len(kept) < len(space) else space


def group_leaves(space: Any, flatten: bool) -> dict[str, list[int]]:
    """Which leaves go into each part: one for each image, and then one vector for all the rest."""
    leaves = leaf_spaces(space)
    images = {
        f"image.{path}".rstrip("."): [place]
        for place, (path, leaf) in enumerate(leaves.items())
        if isinstance(leaf, spaces.Box)
        and _is_image(leaf)
        and not (flatten and is_composite(space))
    }
    rest = [place for place in range(len(leaves)) if [place] not in images.values()]
    return images | ({VECTOR: rest} if rest else {})


def _observation_fields(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {
            "shape": (),
            "kind": "discrete",
            "dtype": "int32",
            "categories": int(space.n),
            "first_category": int(space.start),
        }
    box = space if isinstance(space, spaces.Box) else spaces.flatten_space(space)
    assert isinstance(box, spaces.Box)
    low, high = float(box.low.min()), float(box.high.max())
    fits_a_byte = np.dtype(box.dtype).kind in "biu" and low >= 0 and high <= 255
    is_image = _is_image(box)
    is_pixels = low == 0 and bool(np.all(box.high == 255))
    return {
        "shape": box.shape,
        "kind": "image" if is_image else "vector",
        "dtype": "uint8" if fits_a_byte else "float32",
        "scale": 1 / 255 if is_pixels else 1.0,
        "channels_first": is_image and _channels_first(box.shape),
    }


def leaf_spaces(space: Any) -> dict[str, Any]:
    """The spaces inside a nested Tuple or Dict, in order, by dotted path. Another's path is ''."""
    if not (is_composite(space) and len(space) > 0):
        return {"": space}
    return {
        f"{key}.{path}".rstrip("."): leaf
        for key, part in (space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        for path, leaf in leaf_spaces(part).items()
    }


def _check_supported(name: str, space: Any) -> None:
    arrays = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    for leaf in leaf_spaces(space).values():
        if not isinstance(leaf, arrays) or 0 in (leaf.shape or ()):
            raise ConfigError(
                f"{name} has unsupported observations ({type(leaf).__name__}); they must be a "
                "non-empty Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those"
            )


def _channels_first(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3 or shape[0] == shape[1]:
        return False
    return shape[1] == shape[2] or shape[0] < shape[2]


def _is_image(box: spaces.Box) -> bool:
    if len(box.shape) not in (2, 3):
        return False
    sides = box.shape[1:] if _channels_first(box.shape) else box.shape[:2]
    if min(sides) < MIN_IMAGE_SIDE:
        return False
    # A table of features has two axes too, but not one finite range for all its cells.
    one_range = np.all(box.low == box.low.flat[0]) and np.all(box.high == box.high.flat[0])
    return len(box.shape) == 3 or bool(box.is_bounded() and one_range)


def space_to_json(space: Any) -> dict[str, Any]:
    """An observation space as a run folder keeps it, so that a policy needs no environment."""
    if isinstance(space, spaces.Dict):
        return {"Dict": [[key, space_to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": [space_to_json(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"Discrete": {"n": int(space.n), "start": int(space.start)}}
    if isinstance(space, spaces.MultiDiscrete):
        return {"MultiDiscrete": {"nvec": space.nvec.tolist(), "start": space.start.tolist()}}
    if isinstance(space, spaces.MultiBinary):
        return {"MultiBinary": {"n": list(space.shape)}}
    bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
    return {"Box": bounds | {"shape": list(space.shape), "dtype": str(space.dtype)}}


def space_from_json(content: dict[str, Any]) -> spaces.Space:
    """The inverse of `space_to_json`."""
    ((kind, fields),) = content.items()
    if kind == "Dict":
        return spaces.Dict([(key, space_from_json(part)) for key, part in fields])
    if kind == "Tuple":
        return spaces.Tuple(map(space_from_json, fields))
    if kind == "Box":
        shape, dtype = tuple(fields["shape"]), np.dtype(fields["dtype"])
        low, high = (np.full(shape, np.array(fields[end], dtype)) for end in ("low", "high"))
        return spaces.Box(low, high, shape, dtype)
    kinds = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
    return {known.__name__: known for known in kinds}[kind](**fields)


def widest_space(spec: Spec) -> spaces.Space:
    """Every observation that the network can take, for a run whose own space is not known."""
    if spec.kind == "discrete":
        if spec.stack == 1:
            return spaces.Discrete(spec.categories, start=spec.first_category)
        last = spec.first_category + spec.categories - 1
        return spaces.Box(spec.first_category, last, (spec.stack,), np.int32)
    low, high = (0, 255) if spec.dtype == "uint8" else (-np.inf, np.inf)
    return spaces.Box(low, high, spec.observation_shape, np.dtype(spec.dtype))


def _bound_to_json(bound: np.ndarray) -> Any:
    """One value where all are equal. Floats are text, because JSON has no infinity."""
    values = bound.flat[0] if np.all(bound == bound.flat[0]) else bound
    return np.asarray(values, str if bound.dtype.kind == "f" else None).tolist()
