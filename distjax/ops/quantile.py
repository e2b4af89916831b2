"""Distributions as quantiles: their levels, the non-crossing head and DLTV's bonus."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes
from distjax.ops.distribution import Distribution


def quantile_midpoints(n: int) -> Float[Array, " n"]:
    """The levels τᵢ = (i + ½) / n whose quantiles are nearest to a distribution in W₁: `[n]`.

    >>> quantile_midpoints(4).tolist()
    [0.125, 0.375, 0.625, 0.875]
    """
    if n < 1 or n != int(n):
        raise ValueError(f"n must be a whole number of quantiles, at least 1; got {n}")
    return (jnp.arange(n, dtype=float) + 0.5) / n


def non_crossing_quantiles(
    logits: Shaped[Array, "*batch N"] | Plain,
    scale: Shaped[Array, "*#batch"] | Plain,
    offset: Shaped[Array, "*#batch"] | Plain,
) -> Float[Array, "*batch N"]:
    """Quantiles that never decrease, not even by rounding (Zhou et al., eq. 18 and 19).

    They are relu(scale) · cumsum(softmax(logits)) + offset.
    Shapes: `[..., N]`, `[...]` or a scalar, `[...]` or a scalar -> `[..., N]`.

    >>> non_crossing_quantiles([0, 0, 0, 0], 8, -1).tolist()
    [1.0, 3.0, 5.0, 7.0]
    """
    logits, scale, offset = as_floats(logits, scale, offset)
    check_shapes(logits=(logits, "... N"), scale=(scale, "...?"), offset=(offset, "...?"))
    scale, offset = (jnp.broadcast_to(x, logits.shape[:-1])[..., None] for x in (scale, offset))
    return jax.nn.relu(scale) * _ordered_cumsum(jax.nn.softmax(logits)) + offset


@jax.custom_jvp
def _ordered_cumsum(probs: Array) -> Array:
    """The running sum of probabilities, taken in fixed point.

    XLA adds in a tree, so neighbouring floating-point sums round apart and can decrease. Integer
    sums are exact in any order.
    """
    bits = jnp.finfo(probs.dtype).bits
    one = 2.0 ** (bits - 2)
    counts = _cumsum(jnp.round(probs * one).astype(f"int{bits}"))
    return jnp.where(jnp.isnan(probs), jnp.nan, counts.astype(probs.dtype) / one)


@jax.jit
def _cumsum(x: Array) -> Array:
    return jax.lax.platform_dependent(x, cpu=_doubling_cumsum, default=lambda x: x.cumsum(axis=-1))


def _doubling_cumsum(x: Array) -> Array:
    """log₂ N shifted additions, which a CPU vectorises and XLA's own running sum does not."""
    for bit in range((x.shape[-1] - 1).bit_length()):
        x = jax.lax.optimization_barrier(x)  # fused, each pass would redo all the earlier ones
        x += jnp.pad(x[..., : -(2**bit)], [(0, 0)] * (x.ndim - 1) + [(2**bit, 0)])
    return x


_ordered_cumsum.defjvps(lambda tangent, _sums, _probs: _cumsum(tangent))


def left_truncated_variance(
    quantiles: Shaped[Array, "*batch N"] | Plain,
    weights: Shaped[Array, "*batch N"] | Plain | None = None,
) -> Float[Array, "*batch"]:
    """The variance above the median, whose root is DLTV's exploration bonus.

    σ₊² = 1/(2N) Σ_{i ≥ N/2} (θᵢ - θ_{N/2})² (Zhou et al., eq. 23). The quantiles are not sorted, so
    crossings change it. With `weights`, the median is the first atom whose cumulative probability
    exceeds ½, and probabilities replace 1/N. Shapes: `[..., N]` -> `[...]`.

    >>> float(left_truncated_variance([0, 1, 3, 7]))
    2.0
    """
    if weights is None:
        (quantiles,) = as_floats(quantiles)
        check_shapes(quantiles=(quantiles, "... N"))
        n = quantiles.shape[-1]
        upper = quantiles[..., n // 2 :]
        return jnp.sum(jnp.square(upper - upper[..., :1]), axis=-1) / (2 * n)
    quantiles, weights = as_floats(quantiles, weights)
    check_shapes(quantiles=(quantiles, "... N"), weights=(weights, "... N"))
    weights = Distribution(quantiles, weights).normalised().weights
    rounding = 16 * jnp.finfo(weights.dtype).eps  # N/2 equal weights may add up to just over ½
    upper = jnp.cumsum(weights, axis=-1) > 0.5 + rounding
    median = jnp.take_along_axis(quantiles, jnp.argmax(upper, axis=-1, keepdims=True), axis=-1)
    return jnp.sum(jnp.where(upper, jnp.square(quantiles - median), 0) * weights, axis=-1) / 2


def crossing_rate(quantiles: Shaped[Array, "*batch N"] | Plain) -> Float[Array, "*batch"]:
    """The share of adjacent pairs that decrease, 0 for one quantile: `[..., N]` -> `[...]`.

    >>> float(crossing_rate([0, 2, 1, 1, 3]))
    0.25
    """
    (quantiles,) = as_floats(quantiles)
    check_shapes(quantiles=(quantiles, "... N"))
    crossed = quantiles[..., 1:] < quantiles[..., :-1]
    return jnp.sum(crossed, axis=-1, dtype=quantiles.dtype) / max(crossed.shape[-1], 1)


def dltv_schedule(
    c: Shaped[Array, "*#batch"] | Plain, t: Shaped[Array, "*#batch"] | Plain
) -> Float[Array, "*batch"]:
    """The weight c √(ln t / t) of DLTV's bonus at agent step t. A t below 2 is taken as 2.

    Shapes: `[...]` or a scalar, `[...]` or a scalar -> `[...]`.

    >>> round(float(dltv_schedule(50, 1_000_000)), 4)
    0.1858
    """
    c, t = as_floats(c, t)
    check_shapes(c=(c, "...?"), t=(t, "...?"))
    t = jnp.maximum(t, 2)
    return c * jnp.sqrt(jnp.log(t) / t)
