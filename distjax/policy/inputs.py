"""Turns the observations and masks that a user gives a policy into frames."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from distjax.config.spec import Spec
from distjax.envs.gym.masks import legal_actions, mask_in
from distjax.envs.gym.observations import Encoder, NotInSpace
from distjax.envs.gym.spaces import space_from_json, widest_space
from distjax.networks.inputs import Unpacked, unpack


class Reader:
    """Takes a list of the environment's own observations, a vector environment's batch, or frames.

    Values that are being traced cannot be checked.
    """

    def __init__(self, spec: Spec, observation_space: dict[str, Any] | None) -> None:
        self._spec, self._frames = spec, Encoder(widest_space(spec), spec)
        self._own = observation_space and Encoder(space_from_json(observation_space), spec)

    def __call__(self, observations: Any, mask: Any = None, needs_mask: bool = False) -> Any:
        spec = self._spec
        if mask is not None and not spec.masked:
            raise ValueError("this run was trained without action masks, so it takes no mask")
        is_by_part = self._own and self._own.is_batched_by_part(observations)
        array = None if is_by_part else _as_array(observations)
        try:
            if (
                array is not None
                and (found := self._from_array(array, mask, needs_mask)) is not None
            ):
                return found
            return self._from_own(observations, mask, needs_mask)
        except NotInSpace as error:
            place = error.index // spec.stack
            raise ValueError(f"at place {place} of the batch is {error}") from None

    def _from_array(self, array: Any, mask: Any, needs_mask: bool) -> Any:
        """What need not or cannot be checked against the environment's own space, or None."""
        spec, shape = self._spec, self._spec.observation_shape
        own_shape = self._own.space.shape if self._own else spec.shape
        if not self._own and spec.stack > 1 and array.shape[1:] == (*shape[1:], shape[0]):
            array = array.transpose(0, 3, 1, 2)
        is_traced, is_frames = isinstance(array, jax.core.Tracer), array.shape[1:] == shape
        if array.ndim and is_frames and spec.kind == "packed" and array.dtype == np.uint8:
            found = unpack(array, spec)  # a run's probes
            return found if mask is None else found._replace(mask=self._masks(mask, len(array)))
        is_flattened = not self._own or own_shape != spec.shape
        if array.ndim and is_frames and spec.kind != "packed" and (is_traced or is_flattened):
            return array if is_traced else self._frames.batch(array)
        if own_shape is not None:
            wanted = (spec.stack,) * (spec.stack > 1) + own_shape
            if array.ndim == 0 or array.shape[1:] != wanted:
                names = ", ".join(map(str, ("batch", *wanted)))
                raise ValueError(f"observations must have shape [{names}], not {list(array.shape)}")
            if is_traced:
                return Unpacked((array,), self._masks(mask, len(array), needs_mask))
        if array.ndim == 0:
            raise ValueError("observations must be a batch: put a single one in a list")
        return None

    def _from_own(self, observations: Any, mask: Any, needs_mask: bool) -> Any:
        spec, own = self._spec, self._own or self._frames
        is_plain = isinstance(observations, np.ndarray) and observations.dtype != object
        rows = observations if is_plain else own.one_by_one(observations)
        count = len(rows)
        if spec.stack > 1:
            stacks = [own.one_by_one(row) for row in rows]
            if any(len(stack) != spec.stack for stack in stacks):
                raise ValueError(f"each observation must be a stack of {spec.stack}, oldest first")
            rows = [frame for stack in stacks for frame in stack]
        masks = None
        if spec.masked:
            carried = [mask_in(row) for row in rows[spec.stack - 1 :: spec.stack]]
            mask = carried if mask is None and all(x is not None for x in carried) else mask
            legal = self._masks(mask, count, needs_mask)
            if isinstance(legal, jax.core.Tracer):
                return unpack(self._from_own(observations, None, False), spec)._replace(mask=legal)
            masks = np.repeat(legal, spec.stack, axis=0)
        return own.batch(rows, masks).reshape(count, *spec.observation_shape)

    def _masks(self, mask: Any, count: int, needed: bool = False) -> Any:
        spec = self._spec
        if mask is None and needed:
            raise ValueError(
                "this run was trained with action masks: pass mask=, with one for each observation"
            )
        if mask is None:
            return np.ones((count, spec.num_actions), bool)
        if isinstance(mask, jax.core.Tracer):
            return mask.astype(bool).reshape(count, spec.num_actions)
        try:
            masks = np.array([legal_actions(row, spec) for row in mask], bool)
        except (TypeError, ValueError) as error:
            raise ValueError(f"mask must be a batch of masks, and has {error}") from None
        if len(masks) != count:
            raise ValueError(f"there are {len(masks)} masks for {count} observations")
        masks = masks.reshape(count, spec.num_actions)
        if needed and not masks.any(axis=-1).all():
            raise ValueError(f"the mask at place {masks.any(axis=-1).argmin()} allows no action")
        return masks


def _as_array(observations: Any) -> Any:
    """The observations as one array of numbers, or None if they have parts of other shapes."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(observations)):
        return jnp.asarray(observations)
    with contextlib.suppress(ValueError):
        if (array := np.asarray(observations)).dtype != object:
            return array
    return None
