"""Compiles a step's pure methods for a placement, and holds the state that they pass along.

The engine knows nothing of agents. A step is a pytree of parts, and its numbers are an argument
of every program, so steps that differ only in those share their compilations.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import jax
import numpy as np
from jax.sharding import PartitionSpec

from distjax.agents.numbers import Skeleton, split_numbers
from distjax.ops.kernels.compiler import compiler_options
from distjax.runtime.placement import OneDevice

Method = TypeVar("Method", bound=Callable[..., Any])
REPLICATED = PartitionSpec()
KEPT_PROGRAMS = 64


class State(Protocol):
    """A named tuple of trees of arrays. Its frames are too large to be copied or cleared."""

    @property
    def frames(self) -> Any: ...

    def with_frames(self, frames: Any) -> Any:
        """The same state around another array of frames, or around None."""

    def saved_parts(self) -> dict[str, Any]:
        """What a checkpoint holds besides the frames, by folder."""

    def restored(self, parts: dict[str, Any], clock: Any) -> Any:
        """The inverse of `saved_parts`."""


class PureStep(Protocol):
    """Its methods that are marked with `changes` map `(state, *inputs)` to `(state, output)`."""

    def init(self, seed: jax.Array) -> Any:
        """The state before the first step."""

    def partitioning(self) -> Any:
        """A state whose leaves say how their arrays are split over a mesh."""


def changes(
    *fields: str, output: PartitionSpec = REPLICATED, shared_inputs: bool = False
) -> Callable[[Method], Method]:
    """Declares which fields of the state a method replaces. Those are updated in place.

    `shared_inputs` are the same for all runs that step together, and have no axis for those.
    """

    def declare(method: Any) -> Any:
        method.changes, method.output, method.shared_inputs = fields, output, shared_inputs
        return method

    return declare


class Programs:
    """The jitted methods of all the steps that have one skeleton, on one placement."""

    def __init__(self, skeleton: Skeleton, placement: OneDevice, numbers: int) -> None:
        self._skeleton, self._placement = skeleton, placement
        self.jitted = functools.cache(self._jit)
        init = jax.jit(placement.lift(lambda numbers, seed: skeleton.fill(numbers).init(seed)))
        example = np.zeros((*placement.runs, numbers), np.float32)
        specs = skeleton.fill([np.float32(0)] * numbers).partitioning()
        self._layout = jax.tree.map(placement.sharding, specs)
        shapes = init.eval_shape(example, np.zeros(placement.runs, np.uint32))
        self.shapes = jax.tree.map(placed, self._layout, shapes)
        self.init = jax.jit(
            lambda *inputs: init(*inputs).with_frames(None),
            out_shardings=self._layout.with_frames(None),
        )

    def _jit(self, method: Any, **static: Any) -> Any:
        def one_run(old: Any, rest: Any, numbers: jax.Array, *inputs: Any) -> Any:
            state = rest._replace(**dict(zip(method.changes, old, strict=True)))
            state, output = method(self._skeleton.fill(numbers), state, *inputs, **static)
            return _fields(state, method), output

        def program(old: Any, rest: Any, numbers: jax.Array, *inputs: Any) -> Any:
            own, shared = ((), inputs) if method.shared_inputs else (inputs, ())
            return self._placement.lift(lambda *x: one_run(*x, *shared))(old, rest, numbers, *own)

        program.__name__ = method.__name__
        return jax.jit(
            program,
            out_shardings=(_fields(self._layout, method), self._placement.sharding(method.output)),
            donate_argnums=0,
            compiler_options=compiler_options(self._placement.device.platform),
        )


shared_programs = functools.lru_cache(KEPT_PROGRAMS)(Programs)


class Engine:
    """Building one traces the step, so that bad parts fail at once, and allocates nothing.

    Attributes:
        shapes: Those of the state, each with its sharding.
        members: How many runs step together.
    """

    state: Any

    def __init__(self, steps: Sequence[PureStep], placement: OneDevice, share: bool = True) -> None:
        """Takes one step for all runs, or one for each: those may differ only in their numbers.

        Without `share` the step is traced anew, as it must be if its code can have changed.
        """
        self.placement, self.members = placement, (*placement.runs, 1)[0]
        numbers, (skeleton, *others) = zip(*map(split_numbers, steps), strict=True)
        assert all(other == skeleton for other in others)
        size = len(numbers[0])
        self._programs = (shared_programs if share else Programs)(skeleton, placement, size)
        each = np.broadcast_to(numbers, (self.members, size))
        self._numbers: Any = each.reshape(*placement.runs, size)
        self.shapes = self._programs.shapes

    def start(self, seeds: Sequence[int], clear_frames: bool = False) -> None:
        """Allocates the state of a fresh run for each seed."""
        self._numbers = jax.device_put(self._numbers, self.placement.sharding(REPLICATED))
        state = self._programs.init(self._numbers, np.uint32(seeds).reshape(self.placement.runs))
        self.state = state.with_frames(self.placement.allocate(self.shapes.frames, clear_frames))

    def release(self) -> None:
        """Frees the state, for the next run's."""
        vars(self).pop("state", None)

    def run(self, method: Any, *inputs: Any, **static: Any) -> Any:
        """Starts one of the step's methods, and returns its output without waiting for it."""
        program = self._programs.jitted(method, **static)
        new, output = program(*_split(self.state, method), self._numbers, *inputs)
        self.state = self.state._replace(**dict(zip(method.changes, new, strict=True)))
        return output

    def compile(self, method: Any, *inputs: Any, **static: Any) -> Any:
        """The program that `run` will use for inputs of these shapes."""
        numbers = placed(self.placement.sharding(REPLICATED), self._numbers)
        program = self._programs.jitted(method, **static)
        return program.lower(*_split(self.shapes, method), numbers, *inputs).compile()

    def wait(self) -> None:
        """Returns when the device has nothing left to do."""
        jax.block_until_ready(self.state)


def placed(sharding: Any, tree: Any) -> Any:
    """The shapes of a tree's arrays, with this sharding."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def _fields(state: Any, method: Any) -> list[Any]:
    return [getattr(state, name) for name in method.changes]


def _split(state: Any, method: Any) -> tuple[list[Any], Any]:
    return _fields(state, method), state._replace(**dict.fromkeys(method.changes))
