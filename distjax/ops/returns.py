"""Multi-step returns that stop at the end of an episode."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes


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
