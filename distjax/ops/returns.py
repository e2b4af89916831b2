"""Multi-step returns that stop at an episode's end: n-step returns, and λ-returns of a rollout."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes
from distjax.ops.distribution import Distribution

# Its multiples, modulo 1, spread any share of the atoms evenly over a distribution.
GOLDEN_RATIO = (5**0.5 - 1) / 2


class NStepReturn(NamedTuple):
    """The target is `value + discount · V(the observation that comes `steps` later)`."""

    value: Float[Array, "*batch"]
    discount: Float[Array, "*batch"]
    steps: Int[Array, "*batch"]


def n_step_return(
    rewards: Shaped[Array, "*batch n"] | Plain,
    terminated: Shaped[Array, "*batch n"] | Plain,
    truncated: Shaped[Array, "*batch n"] | Plain,
    gamma: Shaped[Array, ""] | Plain,
) -> NStepReturn:
    """The n-step return Σ_{i<k} γⁱ rewardᵢ, where k is n, or less if the episode ends sooner.

    The discount is γᵏ, or 0 if the episode terminated; a truncated one still bootstraps. Whatever
    lies after the end is ignored. Shapes: three `[..., n]`, a scalar -> three `[...]`.

    >>> [x.item() for x in n_step_return([1, 10, 100], [0, 0, 0], [0, 1, 0], 0.5)]
    [6.0, 0.25, 2]
    """
    rewards, gamma = as_floats(rewards, gamma)
    terminated, truncated = jnp.asarray(terminated, bool), jnp.asarray(truncated, bool)
    check_shapes(
        rewards=(rewards, "... n"),
        terminated=(terminated, "... n"),
        truncated=(truncated, "... n"),
        gamma=(gamma, ""),
    )
    n = rewards.shape[-1]
    step = jnp.broadcast_to(jnp.arange(n), rewards.shape)
    # One minimum finds both the first end and its kind: even for terminated, odd for cut short.
    end = jnp.where(terminated, 2 * step, jnp.where(truncated, 2 * step + 1, 2 * n - 1)).min(-1)
    steps = (end >> 1) + 1
    powers = jnp.broadcast_to(_powers(gamma, n), rewards.shape)
    value = jnp.sum(jnp.where(step < steps[..., None], rewards, 0) * powers, axis=-1)
    discount = jnp.where(end & 1, gamma ** steps.astype(gamma.dtype), 0)
    return NStepReturn(value, discount, steps)


def _powers(gamma: Array, n: int) -> Array:
    """γ⁰ to γⁿ⁻¹ by repeated squaring.

    The program grows with log n, and unlike a floating power it has every derivative at γ = 0.
    """
    powers = jnp.ones(n, gamma.dtype)
    for bit in range((n - 1).bit_length()):
        powers *= jnp.where(np.arange(n) >> bit & 1, gamma, 1)
        gamma = gamma * gamma
    return powers


def lambda_return(
    rewards: Shaped[Array, "*batch T"] | Plain,
    discounts: Shaped[Array, "*batch T"] | Plain,
    next_values: Shaped[Array, "*batch T"] | Plain,
    lam: Shaped[Array, ""] | Plain,
    truncated: Shaped[Array, "*batch T"] | Plain | None = None,
) -> Float[Array, "*batch T"]:
    """Gₜ = rewardₜ + discountₜ [(1 - λ) Vₜ + λ Gₜ₊₁], where Vₜ is the value after step t.

    This is Peng's return if V is the greatest action value (Peng and Williams 1996).
    A discount is γ, or 0 where the episode terminated. The last step, and each that is
    `truncated`, bootstraps from its V alone. Shapes: three `[..., T]`, a scalar, `[..., T]` ->
    `[..., T]`.

    >>> lambda_return([1, 2], [0.5, 0.5], [10, 4], lam=0.5).tolist()
    [4.5, 4.0]
    """
    rewards, discounts, values, lam = as_floats(rewards, discounts, next_values, lam)
    check_shapes(rewards=(rewards, "... T"), next_values=(values, "... T"))
    traces = _traces(rewards, discounts, lam, truncated)
    return _backwards(rewards, discounts, values[..., None], traces[..., None])[..., 0]


def distributional_lambda_return(
    key: Array,
    rewards: Shaped[Array, "*batch T"] | Plain,
    discounts: Shaped[Array, "*batch T"] | Plain,
    next_distributions: Distribution,
    lam: Shaped[Array, ""] | Plain,
    truncated: Shaped[Array, "*batch T"] | Plain | None = None,
) -> Distribution:
    """Gₜ = rewardₜ + discountₜ X, where X is Zₜ with chance 1 - λ, and Gₜ₊₁ with chance λ.

    X is a mixture: averaging the two atom by atom would keep the mean and shrink the spread. The
    exact mixture has T·N atoms, so this draws N of equal weight from it, each taken from Zₜ with
    chance 1 - λ (Nam et al. 2021). Their expected distribution is exact, for any weights of Z.
    The other arguments are those of `lambda_return`. Shapes: Z `[..., T, N]` -> `[..., T, N]`.

    >>> z = Distribution.uniform([[0, 0], [8, 8]])
    >>> g = distributional_lambda_return(jax.random.key(0), [1, 0], [1, 0.5], z, lam=1)
    >>> g.locations.tolist()
    [[5.0, 5.0], [4.0, 4.0]]
    """
    rewards, discounts, lam, locations, weights = as_floats(
        rewards, discounts, lam, *Distribution(*next_distributions).normalised()
    )
    check_shapes(rewards=(rewards, "... T"), next_distributions=(locations, "... T N"))
    traces = _traces(rewards, discounts, lam, truncated)
    offsets, phases = jax.random.uniform(key, (2, *rewards.shape, 1), rewards.dtype)
    spread = np.arange(locations.shape[-1]) * GOLDEN_RATIO % 1
    draws = (phases + jnp.broadcast_to(spread.astype(rewards.dtype), locations.shape)) % 1
    goes_on = (draws < traces[..., None]).astype(rewards.dtype)
    atoms = _equally_weighted(locations, weights, offsets)
    return Distribution.uniform(_backwards(rewards, discounts, atoms, goes_on))


def _traces(rewards: Array, discounts: Array, lam: Array, truncated: Any) -> Array:
    """λ at each step, or 0 where no later return belongs to it."""
    cut = jnp.zeros(rewards.shape, bool) if truncated is None else jnp.asarray(truncated, bool)
    check_shapes(
        rewards=(rewards, "... T"),
        discounts=(discounts, "... T"),
        lam=(lam, ""),
        truncated=(cut, "... T"),
    )
    return jnp.where(cut.at[..., -1].set(True), 0, lam)


def _backwards(rewards: Array, discounts: Array, values: Array, traces: Array) -> Array:
    """The recursion, for each of the N columns of `values` and `traces`, `[..., T, N]`."""

    def earlier(later: Array, step: list[Array]) -> tuple[Array, Array]:
        reward, discount, value, trace = step
        now = reward + discount * ((1 - trace) * value + trace * later)
        return now, now

    columns = rewards[..., None], discounts[..., None], values, traces
    steps = [jnp.moveaxis(x, -2, 0) for x in columns]
    _, returns = jax.lax.scan(earlier, jnp.zeros_like(steps[2][0]), steps, reverse=True)
    return jnp.moveaxis(returns, 0, -2)


def _equally_weighted(locations: Array, weights: Array, offsets: Array) -> Array:
    """Systematic resampling, which leaves atoms of equal weight as they are."""
    count = locations.shape[-1]
    levels = (
        offsets + jnp.broadcast_to(jnp.arange(count, dtype=offsets.dtype), weights.shape)
    ) / count
    ends = jnp.cumsum(weights, axis=-1)[..., :-1]

    def resample() -> Array:
        places = (ends[..., None, :] <= levels[..., :, None]).sum(axis=-1)
        return jnp.take_along_axis(locations, places, axis=-1)

    # The test costs a CPU far less than the work. A GPU would wait for the host to read it.
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.cond((weights == weights[..., :1]).all(), lambda: locations, resample),
        default=resample,
    )
