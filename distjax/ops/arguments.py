"""Converting and checking the arguments of the pure functions."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Plain: TypeAlias = np.ndarray | np.generic | Sequence[Any] | float | int
"""Numbers that are not yet a JAX array: NumPy values, nested lists and Python scalars."""


def as_floats(*values: Array | Plain) -> list[Array]:
    """The values as arrays of one floating type, float32 at least.

    Half precision is widened because sums over hundreds of atoms need the digits. Integers become
    floats before they reach JAX, which would cut them to 32 bits.
    """
    arrays = [_as_array(value) for value in values]
    wide = any(array.dtype == np.float64 and not array.weak_type for array in arrays)
    narrow = any(jnp.issubdtype(a.dtype, jnp.floating) and not a.weak_type for a in arrays)
    dtype = jnp.float32 if narrow and not wide else float
    # The copy is free under `jit`. Without it, JAX 0.12.2 fails on a NumPy constant that `vmap`
    # carries into a function with a custom derivative.
    return [jnp.asarray(array.astype(dtype, copy=True)) for array in arrays]


def as_indices(name: str, values: Array | Plain) -> Array:
    """The values as an integer array; a ValueError with the argument's name if they are not."""
    if (integers := _plain_integers(values)) is not None:
        # An index that is too large must stay out of range, not wrap around into it.
        values = integers.astype(float).clip(-1, np.iinfo(np.int32).max).astype(np.int32)
    indices = jnp.asarray(values)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"{name} must have an integer type; got {indices.dtype}")
    return indices


def equal_unless_given(weights: Array | Plain | None, locations: Array | Plain) -> Array | Plain:
    """The weights, or else a 1 for each location."""
    return jnp.ones(as_floats(locations)[0].shape[-1:], int) if weights is None else weights


def known_values(value: Array | Plain) -> np.ndarray | None:
    """The value as a NumPy array, or None if it is traced.

    Call it before `as_floats`: under `jit`, even a constant is traced once it has been converted.
    """
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return None


def _as_array(value: Array | Plain) -> Any:
    """A JAX array, unless the value holds only integers: those stay in NumPy, at full size."""
    if (integers := _plain_integers(value)) is not None:
        return integers
    # In a list that also has floats, JAX would still cut NumPy's integers to 32 bits.
    return jnp.asarray(jax.tree.map(lambda x: float(x) if isinstance(x, np.integer) else x, value))


def _plain_integers(value: Array | Plain) -> np.ndarray | None:
    """Python's or NumPy's integers as a NumPy array; None for anything else."""
    if isinstance(value, Array) or (known := known_values(value)) is None:
        return None
    beyond_64_bits = known.dtype == object and all(isinstance(x, int) for x in known.flat)
    return known if known.dtype.kind in "iu" or beyond_64_bits else None


def check_shapes(**arguments: tuple[Array, str]) -> None:
    """Raise a ValueError that names the arguments unless each has its pattern's shape.

    A pattern names the axes: `"... N"` is the batch axes, then an axis N. Equal names must have
    equal, non-zero sizes. `"...? N"` may also leave the batch axes out, to share one value across
    the batch. Nothing else broadcasts, since a stray axis in a loss would go unnoticed.
    """
    sizes: dict[str, object] = {}
    if all(_bind(array.shape, pattern, sizes) for array, pattern in arguments.values()):
        return
    expected = ", ".join(f"{name} {_describe(pattern)}" for name, (_, pattern) in arguments.items())
    found = ", ".join(f"{name} {list(array.shape)}" for name, (array, _) in arguments.items())
    raise ValueError(f"expected the shapes {expected}; got {found}")


def _bind(shape: tuple[int, ...], pattern: str, sizes: dict[str, object]) -> bool:
    """Whether the shape fits the pattern and the sizes seen so far, to which it adds its own."""
    names = pattern.split()
    leading = names.pop(0) if pattern.startswith("...") else None
    split = len(shape) - len(names)
    if split < 0 or (split and not leading):
        return False
    batch, axes = shape[:split], shape[split:]
    has_batch = leading == "..." or bool(batch)
    if has_batch and sizes.setdefault("...", batch) != batch:
        return False
    return all(
        size != 0 and sizes.setdefault(name, size) == size
        for name, size in zip(names, axes, strict=True)
    )


def _describe(pattern: str) -> str:
    if pattern.startswith("...?"):
        return f"{_describe(pattern.replace('?', ''))} or {_describe(pattern[4:])}"
    return f"[{', '.join(pattern.split())}]"
