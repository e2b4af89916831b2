"""Distributions on a fixed support: the projection and the losses of C51 and Rainbow."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes, known_values

KL_FLOOR = 1e-6


def categorical_projection(
    atoms: Shaped[Array, "*#batch M"] | Plain,
    probs: Shaped[Array, "*batch M"] | Plain,
    support: Shaped[Array, " N"] | Plain,
) -> Float[Array, "*batch N"]:
    """Move each atom's mass to its two neighbours in `support`, the nearer one getting more.

    On an even support this is Φᵢ = Σⱼ clip(1 - |clip(atomⱼ, z₁, z_N) - zᵢ| / Δz, 0, 1) probⱼ.
    The support may be uneven but must increase strictly. Mass is kept, and so is the mean if no
    atom lies outside. Shapes: `[..., M]` or `[M]`, `[..., M]`, `[N]` -> `[..., N]`.

    >>> categorical_projection([0.25, 5.0], [0.5, 0.5], [0, 1, 2]).tolist()
    [0.375, 0.125, 0.5]
    """
    check_support(support)
    atoms, probs, support = as_floats(atoms, probs, support)
    check_shapes(atoms=(atoms, "...? M"), probs=(probs, "... M"), support=(support, "N"))
    return _project(atoms, probs, support)


@jax.jit  # or a call outside `jit` would compile the branches anew each time
def _project(atoms: Array, probs: Array, support: Array) -> Array:
    # Unlike `clip`, this gives an atom on an end the same one-sided gradient as on any grid point.
    atoms = jnp.where(atoms < support[0], support[0], atoms)
    atoms = jnp.where(atoms >= support[-1], support[-1], atoms)
    atoms = jnp.broadcast_to(atoms, probs.shape)
    projected = jax.lax.platform_dependent(atoms, probs, support, cpu=_scattered, default=_dense)
    # A traced support cannot raise an error, so a bad one gives NaN.
    increasing = jnp.isfinite(support).all() & (jnp.diff(support) > 0).all()
    return jnp.where(increasing, projected, jnp.nan)


def check_support(support: Array | Plain) -> None:
    """Raise a ValueError unless the support increases strictly, or is traced and so unknown.

    >>> check_support([1, 0])
    Traceback (most recent call last):
    ValueError: support must be finite and increase strictly; got [1. 0.]
    """
    if (points := known_values(support)) is None or points.ndim != 1:
        return
    # Points that differ in float64 may coincide in the precision that JAX works in.
    points = points.astype(jax.dtypes.canonicalize_dtype(float))
    if not (np.isfinite(points).all() and (np.diff(points) > 0).all()):
        raise ValueError(f"support must be finite and increase strictly; got {points}")


def _neighbours(support: Array) -> tuple[Array, Array]:
    """Each point's left and right neighbour; arbitrary beyond the ends, where no atom lies."""
    beyond = 1 + jnp.abs(support)
    return (
        jnp.concatenate([(support - beyond)[:1], support[:-1]]),
        jnp.concatenate([support[1:], (support + beyond)[-1:]]),
    )


def _dense(atoms: Array, probs: Array, support: Array) -> Array:
    """The projection over all M·N pairs, with a triangular kernel on each support point."""
    peak = jnp.expand_dims(support, range(atoms.ndim))
    left, right = (x.reshape(peak.shape) for x in _neighbours(support))
    atoms = atoms[..., None]
    rising, falling = (atoms - left) / (peak - left), (right - atoms) / (right - peak)
    share = jnp.where(
        (atoms < left) | (atoms >= right), 0, jnp.where(atoms < peak, rising, falling)
    )
    return jnp.sum(share * probs[..., None], axis=-2)


def _scattered(atoms: Array, probs: Array, support: Array) -> Array:
    """The projection as M scattered additions, which is faster on a CPU."""
    n = len(support)
    lower = _lower_neighbour(atoms, support)
    gaps = _neighbours(support)[1] - support
    upper_mass = probs * ((atoms - _lookup(support, lower)) / _lookup(gaps, lower))
    # A scatter's cost is per element, so both neighbours' shares go in one complex number.
    shares = jax.lax.complex(probs - upper_mass, upper_mass)
    rows = math.prod(atoms.shape[:-1])
    slots = lower + n * jnp.arange(rows).reshape(*atoms.shape[:-1], 1)
    sums = jnp.zeros(rows * n, shares.dtype)
    sums = sums.at[slots.ravel()].add(shares.ravel(), wrap_negative_indices=False)
    sums = sums.reshape(*atoms.shape[:-1], n)
    return sums.real + jnp.pad(sums.imag[..., :-1], [(0, 0)] * (atoms.ndim - 1) + [(1, 0)])


def _lower_neighbour(atoms: Array, support: Array) -> Array:
    """The index of the last point at or below each atom: by division if the grid is near even."""
    last = len(support) - 1

    def position(x: Array) -> Array:
        return (x - support[0]) * (last / (support[-1] - support[0]))

    def divide() -> Array:
        nearest = jnp.clip((position(atoms) + 0.5).astype(jnp.int32), 0, last)
        return nearest - (atoms < _lookup(support, nearest))

    def bisect() -> Array:
        lower = jnp.zeros(atoms.shape, jnp.int32)
        for bit in reversed(range(last.bit_length())):
            candidate = jnp.minimum(lower + 2**bit, last)
            lower = jnp.where(_lookup(support, candidate) <= atoms, candidate, lower)
        return lower

    drift = position(support) - jnp.arange(last + 1, dtype=support.dtype)
    return jax.lax.cond(jnp.all(jnp.abs(drift) < 0.25), divide, bisect)


def _lookup(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def categorical_loss(
    logits: Shaped[Array, "*batch N"] | Plain, target_probs: Shaped[Array, "*batch N"] | Plain
) -> Float[Array, "*batch"]:
    """The cross-entropy -Σ targetᵢ log softmax(logits)ᵢ: `[..., N]`, `[..., N]` -> `[...]`.

    >>> float(categorical_loss([0, -200], [0.5, 0.5]))
    100.0
    """
    logits, target_probs = as_floats(logits, target_probs)
    check_shapes(logits=(logits, "... N"), target_probs=(target_probs, "... N"))
    log_probs = jax.nn.log_softmax(logits)
    masked = jnp.isneginf(log_probs) & (target_probs == 0)  # 0 log 0 is 0
    return -jnp.sum(target_probs * jnp.where(masked, 0, log_probs), axis=-1)


def categorical_kl(
    logits: Shaped[Array, "*batch N"] | Plain, target_probs: Shaped[Array, "*batch N"] | Plain
) -> Float[Array, "*batch"]:
    """KL(target ‖ softmax(logits)), at least 1e-6: `[..., N]`, `[..., N]` -> `[...]`.

    This is Rainbow's priority. Without the floor, rounding takes the divergence of near-equal
    distributions below zero, where its root is NaN.

    >>> round(float(categorical_kl([0, 0], [1, 0])), 4)
    0.6931
    """
    logits, target_probs = as_floats(logits, target_probs)
    log_targets = jnp.log(jnp.where(target_probs > 0, target_probs, 1))
    cross_entropy = categorical_loss(logits, target_probs)
    return jnp.maximum(cross_entropy + jnp.sum(target_probs * log_targets, axis=-1), KL_FLOOR)
