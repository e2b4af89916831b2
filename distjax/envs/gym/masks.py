"""Finds which actions are legal, in any of the three usual forms."""

import functools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from distjax.config.errors import RunError
from distjax.config.spec import Spec

KEY = "action_mask"


class UnexpectedMask(RunError):
    """An environment gave a mask, and its frames have no room for one."""


def mask_reader(env: gymnasium.Env) -> Callable[[Any, Any], Any]:
    """From an observation and its `info` to the mask that goes with them, or None."""
    method = env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")

    def read(observation: Any, info: Any) -> Any:
        for holder in (observation, info):
            if isinstance(holder, dict) and holder.get(KEY) is not None:
                return holder[KEY]
        return method() if callable(method) else None

    return read


def mask_in(observation: Any) -> Any:
    """The mask that an observation carries, or None."""
    return observation.get(KEY) if isinstance(observation, Mapping) else None


def legal_actions(mask: Any, spec: Spec) -> np.ndarray:
    """A boolean for each of the agent's actions, or a `ValueError`. None allows all.

    A `MultiDiscrete` mask has one piece for each dimension, joined or not, or one entry for each
    combination.
    """
    if mask is None:
        return np.ones(spec.num_actions, bool)
    sizes = [size for _, size in spec.action_ranges]
    try:
        is_in_pieces = isinstance(mask, tuple | list) and sizes
        flat = np.concatenate(list(map(np.ravel, mask))) if is_in_pieces else np.ravel(mask)
        legal = flat.astype(bool)
        is_table = getattr(mask, "shape", None) == tuple(sizes) and len(sizes) > 1
        if (legal == flat).all():
            if sizes and len(legal) == sum(sizes) and not is_table:
                pieces = np.split(legal, np.cumsum(sizes)[:-1])
                return functools.reduce(np.logical_and.outer, pieces).ravel()
            if len(legal) == spec.num_actions:
                return legal
    except (TypeError, ValueError):
        pass
    count = sum(sizes) or spec.num_actions
    raise ValueError(f"the action mask {reprlib.repr(mask)}, which is not {count} zeros and ones")
