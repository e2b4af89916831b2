"""Numbers are data: parts are pytrees whose leaves are step sizes, γ, ε, κ and weights.

A step that takes those as an argument is compiled once for all their values.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from distjax.config.errors import ConfigError

Class = TypeVar("Class", bound=type)


def pytree(*traced: str) -> Callable[[Class], Class]:
    """Makes a dataclass a pytree. These fields hold numbers or other parts; the rest are static."""

    def register(cls: Any) -> Any:
        static = [field.name for field in dataclasses.fields(cls) if field.name not in traced]
        return jax.tree_util.register_dataclass(cls, traced, static)

    return register


def check_number(part: Any, name: str, low: float, high: float) -> None:
    """Refuses a part's literal argument if it is out of range, and stores it as a float."""
    value = getattr(part, name)
    if not isinstance(value, int | float | str | list | tuple):
        return  # JAX rebuilds a pytree around tracers and placeholders
    if not (isinstance(value, int | float) and low <= value <= high):
        raise ConfigError(
            f"{type(part).__name__}'s {name} takes a number from {low:g} to {high:g}, not {value!r}"
        )
    object.__setattr__(part, name, float(value))


class Skeleton(NamedTuple):
    """A tree of parts without its numbers. Equal skeletons trace to equal programs.

    Attributes:
        objects: None for each leaf that is a number. Any other leaf is a part of the user's own.
    """

    structure: Any
    objects: tuple[Any, ...]

    def fill(self, numbers: Any) -> Any:
        """The parts again, with these numbers, which may be traced."""
        remaining = iter(numbers)
        return self.structure.unflatten(next(remaining) if x is None else x for x in self.objects)


def split_numbers(parts: Any) -> tuple[np.ndarray, Skeleton]:
    """The numbers in a tree of parts as one vector, and all the rest."""
    leaves, structure = jax.tree.flatten(parts)
    numbers = np.array([x for x in leaves if isinstance(x, float)], np.float32)
    return numbers, Skeleton(structure, tuple(None if isinstance(x, float) else x for x in leaves))
