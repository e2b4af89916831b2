"""Checks an environment's observations against its space, and converts them to arrays."""

import reprlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from distjax.config.spec import Spec
from distjax.envs.gym.spaces import VECTOR, group_leaves, is_composite, leaf_spaces

FLOAT32_MAX = float(np.finfo(np.float32).max)
MOST_WIDTHS = 50
# One array for each part of a Tuple or a Dict, or the one array of any other observation.
Leaves = list[np.ndarray]


class NotInSpace(ValueError):
    """A value outside its space, at position `index` in its batch."""

    def __init__(self, found: str, space: Any, index: int = 0) -> None:
        super().__init__(f"{found}, which is not in {' '.join(str(space).split())[:200]}")
        self.index = index


class Encoder:
    """`split` takes one observation apart, and `frames` checks and joins a batch of those."""

    def __init__(self, space: spaces.Space, spec: Spec) -> None:
        self.space, self._spec = space, spec
        self._leaves = [_Leaf(leaf) for leaf in leaf_spaces(space).values()]
        self._is_composite = is_composite(space)
        self._is_flattened = not isinstance(space, spaces.Box | spaces.Discrete)
        flatten = all(part.kind != "image" for part in spec.inputs)
        self._groups = group_leaves(space, flatten)

    def split(self, observation: Any) -> Leaves:
        """Copies, since an environment may write its next observation into the same buffer."""
        try:
            if self._is_composite:
                return list(map(np.array, _leaf_values(self.space, observation)))
            return [np.array(observation)]
        except (TypeError, ValueError, KeyError):
            raise NotInSpace(f"the observation {reprlib.repr(observation)}", self.space) from None

    def frames(self, batch: Sequence[Leaves], masks: Any = None) -> np.ndarray:
        """`[len(batch), *spec.shape]`, of the type that the replay stores."""
        columns = zip(self._leaves, zip(*batch, strict=True), strict=True)
        return self._join([leaf.stack(values) for leaf, values in columns], masks)

    def _join(self, leaves: Leaves, masks: Any) -> np.ndarray:
        parts = []
        for part, (name, places) in zip(self._spec.inputs, self._groups.items(), strict=True):
            if self._is_flattened and name == VECTOR:
                flat = [self._leaves[place].flatten(leaves[place]) for place in places]
                parts.append(np.concatenate(flat, axis=1, dtype=part.dtype, casting="unsafe"))
            else:
                parts.append(leaves[places[0]].astype(part.dtype, copy=False))
        if self._spec.kind != "packed":
            return parts[0]
        parts += [np.asarray(masks, bool)] if self._spec.masked else []
        flat = [np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8) for x in parts]
        return np.concatenate(flat, axis=1)

    def is_batched_by_part(self, observations: Any) -> bool:
        """Whether this is a Dict or a Tuple of batches, and not a list of observations."""
        if isinstance(self.space, spaces.Tuple) and isinstance(observations, tuple):
            return any(isinstance(part, np.ndarray) for part in observations)
        return isinstance(self.space, spaces.Dict) and isinstance(observations, Mapping)

    def one_by_one(self, observations: Any) -> list[Any]:
        """The observations in a list, or in a vector environment's batch."""
        if self.is_batched_by_part(observations):
            return list(iterate(batch_space(self.space), observations))
        return list(observations)

    def batch(self, observations: Any, masks: Any = None) -> np.ndarray:
        """The frames of a list of observations, or of a vector environment's batch."""
        if not self._is_flattened and isinstance(observations, np.ndarray) and len(observations):
            return self._join([self._leaves[0].stack(observations)], masks)
        rows = []
        for index, observation in enumerate(self.one_by_one(observations)):
            try:
                rows.append(self.split(observation))
            except NotInSpace as error:
                error.index = index
                raise
        empty = np.zeros((0, *self._spec.shape), self._spec.dtype)
        return self.frames(rows, masks) if rows else empty


class _Leaf:
    """Checks the values of one Box, Discrete, MultiDiscrete or MultiBinary space.

    Floats often stray past a Box's bounds, as a spinning LunarLander's angle does: they are kept,
    with one warning. One that is out by `MOST_WIDTHS` is probably in other units, and is refused.
    """

    def __init__(self, space: Any) -> None:
        self.space, self.is_integer = space, np.dtype(space.dtype).kind in "biu"
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = 0, 1
        else:
            low = space.start
            self.sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            high = low + (self.sizes - 1)
        low, high = (np.clip(np.float64(x), -FLOAT32_MAX, FLOAT32_MAX) for x in (low, high))
        # The slack is for a float64 that a float32 bound has rounded past.
        near = 0 if self.is_integer else 1e-6 * np.maximum(abs(low), abs(high))
        far = 0 if self.is_integer else MOST_WIDTHS * (high - low) + near
        self.warn_outside = _widened(low, high, near)
        self.refuse_outside = _widened(low, high, far)
        # Bytes need no comparison with the bounds 0 and 255.
        self.holds_any_byte = bool(np.all(low <= 0) and np.all(high >= 255))

    def stack(self, values: Any) -> np.ndarray:
        """The values as one array, or `NotInSpace` for the first bad one."""
        try:
            batch = np.array(values)
            if self._problem(batch, self.warn_outside) is None:
                return batch
        except ValueError:  # their shapes differ
            pass
        for index, value in enumerate(values):
            if problem := self._problem(np.asarray(value)[None], self.refuse_outside):
                raise NotInSpace(problem, self.space, index)
        batch = np.array(values)
        stray = NotInSpace(str(self._problem(batch, self.warn_outside)), self.space)
        warnings.warn(f"distjax was given {stray}; it is used as it is", stacklevel=2)
        self.warn_outside = self.refuse_outside
        return batch

    def flatten(self, batch: np.ndarray) -> np.ndarray:
        """`[batch, features]`, laid out as by `gymnasium.spaces.flatten`."""
        flat = batch.reshape(len(batch), -1)
        if isinstance(self.space, spaces.Box | spaces.MultiBinary):
            return flat
        sizes = np.ravel(self.sizes).astype(int)
        ones = flat.astype(int) - np.ravel(self.space.start) + np.cumsum(sizes) - sizes
        one_hot = np.zeros((len(batch), sizes.sum()), np.uint8)
        np.put_along_axis(one_hot, ones, 1, axis=1)
        return one_hot

    def _problem(self, batch: np.ndarray, bounds: tuple[Any, Any]) -> str | None:
        if batch.dtype.kind not in "biuf":
            return f"the observation {reprlib.repr(batch[0:1].tolist()[0])}"
        if batch.shape[1:] != self.space.shape:
            shown = reprlib.repr(batch[0].tolist())
            return f"the observation {shown} of shape {batch.shape[1:]}"
        if self.holds_any_byte and batch.dtype == np.uint8:
            return None
        fits = (batch >= bounds[0]) & (batch <= bounds[1])
        if self.is_integer and batch.dtype.kind == "f":
            fits &= batch == np.round(batch)
        if fits.all():
            return None
        place = tuple(np.argwhere(~fits)[0].tolist())
        where = f" at index {list(place[1:])}" if place[1:] else ""
        return f"an observation with the value {batch[place]:.6g}{where}"


def _widened(low: Any, high: Any, margin: Any) -> tuple[Any, Any]:
    return np.maximum(low - margin, -FLOAT32_MAX), np.minimum(high + margin, FLOAT32_MAX)


def _leaf_values(space: Any, observation: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict):
        if not isinstance(observation, Mapping):
            raise TypeError
        for key, part in space.items():
            yield from _leaf_values(part, observation[key])
    elif isinstance(space, spaces.Tuple):
        for part, value in zip(space, observation, strict=True):
            yield from _leaf_values(part, value)
    else:
        yield observation
