"""Distances between discrete distributions on the line, and the projection that minimises W₁."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes, equal_unless_given
from distjax.ops.distribution import Distribution, cumulative_levels
from distjax.ops.quantile import quantile_midpoints

ROUNDING_ULPS = 8
"""Cumulative levels this close count as equal: 1/3 and 1/6 + 1/6 need not round alike."""


def wasserstein(
    x: Shaped[Array, "*batch N"] | Plain,
    y: Shaped[Array, "*batch M"] | Plain,
    p: float = 1,
    x_weights: Shaped[Array, "*#batch N"] | Plain | None = None,
    y_weights: Shaped[Array, "*#batch M"] | Plain | None = None,
) -> Float[Array, "*batch"]:
    """The Wasserstein distance (∫₀¹ |F⁻¹(q) - G⁻¹(q)|ᵖ dq)^(1/p); the largest gap for p = inf.

    Locations may be unsorted. Weights are equal unless given, and are relative; `p` is a Python
    number. For p > 1, a mass as small as rounding error (1e-6 in float32) may be ignored.
    Shapes: `[..., N]`, `[..., M]`, weights like their locations or unbatched -> `[...]`.

    >>> float(wasserstein([0, 4], [1], x_weights=[0.75, 0.25]))
    1.5
    """
    if not p >= 1:
        raise ValueError(f"p must be at least 1; got {p}")
    return _wasserstein(*_checked_pair(x, y, x_weights, y_weights), float(p))


@partial(jax.jit, static_argnames="p")
def _wasserstein(first: Distribution, second: Distribution, p: float) -> Array:
    widths, gaps, levels = _quantile_gaps(first, second)
    if p == 1:
        return jnp.sum(widths * jnp.sign(gaps) * gaps, axis=-1)  # `abs` has slope 1 at 0
    # Rounding can leave a sliver between equal levels, which the p-th root would magnify.
    sliver = widths <= ROUNDING_ULPS * jnp.finfo(widths.dtype).eps * levels
    largest = jnp.max(jnp.where(sliver, 0, jnp.sign(gaps) * gaps), axis=-1)
    if p == math.inf:
        return largest
    widths -= jax.lax.stop_gradient(jnp.where(sliver, widths, 0))
    # In units of the largest gap, only a sliver's power can overflow.
    unit = jax.lax.stop_gradient(jnp.where(largest == 0, 1, largest))
    ratios = jnp.minimum(jnp.abs(gaps) / unit[..., None], 2 * 1e20 ** (1 / p) - 1)
    powers = ratios**p if p >= 2 else _power_flat_at_zero(ratios, p)
    return unit * _power_flat_at_zero(jnp.sum(widths * powers, axis=-1), 1 / p)


def cramer(
    x: Shaped[Array, "*batch N"] | Plain,
    y: Shaped[Array, "*batch M"] | Plain,
    x_weights: Shaped[Array, "*#batch N"] | Plain | None = None,
    y_weights: Shaped[Array, "*#batch M"] | Plain | None = None,
) -> Float[Array, "*batch"]:
    """The Cramér distance (∫ (F(z) - G(z))² dz)^½, with the arguments of `wasserstein`.

    Shapes: `[..., N]`, `[..., M]` -> `[...]`.

    >>> float(cramer([0, 4], [4]))
    1.0
    """
    first, second = _checked_pair(x, y, x_weights, y_weights)
    locations, signed_weights = Distribution(
        jnp.concatenate([first.locations, second.locations], axis=-1),
        jnp.concatenate([first.weights, -second.weights], axis=-1),
    ).sorted()
    cdf_gaps = jnp.cumsum(signed_weights, axis=-1)[..., :-1]
    return _power_flat_at_zero(jnp.sum(cdf_gaps**2 * jnp.diff(locations, axis=-1), axis=-1), 0.5)


def quantile_projection(
    x: Shaped[Array, "*batch M"] | Plain,
    n: int,
    weights: Shaped[Array, "*#batch M"] | Plain | None = None,
) -> Float[Array, "*batch n"]:
    """The n equally weighted atoms nearest in W₁: F⁻¹(τ) = inf{z : F(z) ≥ τ} at the midpoints.

    Shapes: `[..., M]`, weights `[..., M]` or `[M]` -> `[..., n]`.

    >>> quantile_projection([5, 0], 4, weights=[0.25, 0.75]).tolist()
    [0.0, 0.0, 0.0, 5.0]
    """
    x, weights = as_floats(x, equal_unless_given(weights, x))
    check_shapes(x=(x, "... M"), weights=(weights, "...? M"))
    return _quantiles(_normalised(x, weights), quantile_midpoints(n).astype(x.dtype))


@jax.jit
def _quantiles(distribution: Distribution, taus: Array) -> Array:
    locations, weights = distribution.sorted()
    taus *= 1 - ROUNDING_ULPS * jnp.finfo(taus.dtype).eps
    search = jnp.vectorize(lambda levels: jnp.searchsorted(levels, taus), signature="(m)->(n)")
    quantiles = jnp.take_along_axis(locations, search(cumulative_levels(weights)), axis=-1)
    return jnp.where(jnp.isnan(locations + weights).any(axis=-1, keepdims=True), jnp.nan, quantiles)


def _quantile_gaps(first: Distribution, second: Distribution) -> tuple[Array, Array, Array]:
    """Splits [0, 1] at both quantile functions' steps. Returns widths, F⁻¹ - G⁻¹, right ends."""
    (x, x_weights), (y, y_weights) = first.sorted(), second.sorted()
    levels = jnp.concatenate([cumulative_levels(x_weights), cumulative_levels(y_weights)], axis=-1)
    order = jnp.argsort(levels, axis=-1)
    levels = jnp.take_along_axis(levels, order, axis=-1)

    def on_pieces(locations: Array, steps_here: Array) -> Array:
        steps_before = jnp.cumsum(steps_here, axis=-1) - steps_here
        return jnp.take_along_axis(locations, steps_before, axis=-1, mode="clip")

    gaps = on_pieces(x, order < x.shape[-1]) - on_pieces(y, order >= x.shape[-1])
    return jnp.diff(levels, axis=-1, prepend=0), jnp.where(jnp.isnan(levels), jnp.nan, gaps), levels


def _checked_pair(
    x: Array | Plain,
    y: Array | Plain,
    x_weights: Array | Plain | None,
    y_weights: Array | Plain | None,
) -> tuple[Distribution, Distribution]:
    x, y, x_weights, y_weights = as_floats(
        x, y, equal_unless_given(x_weights, x), equal_unless_given(y_weights, y)
    )
    check_shapes(x=(x, "... N"), y=(y, "... M"))
    check_shapes(x=(x, "... N"), x_weights=(x_weights, "...? N"))
    check_shapes(y=(y, "... M"), y_weights=(y_weights, "...? M"))
    return _normalised(x, x_weights), _normalised(y, y_weights)


def _normalised(locations: Array, weights: Array) -> Distribution:
    return Distribution(locations, jnp.broadcast_to(weights, locations.shape)).normalised()


def _power_flat_at_zero(base: Array, exponent: float) -> Array:
    """`base ** exponent`, with every derivative 0 at 0 rather than infinite."""
    zero = base <= 0
    return jnp.where(zero, 0, jnp.where(zero, 1, base) ** exponent)
