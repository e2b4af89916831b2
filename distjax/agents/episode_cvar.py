"""The CVaR of a whole episode's discounted return G (Bäuerle and Ott 2011).

CVaR_η(G) = max_b b - E[(b - G)⁺] / η. So the agent picks a threshold b when an episode starts, and
then minimises the expected shortfall below it. After a reward r, the rest of the episode has to
reach (b - r) / γ. The network takes b as an input, as in Pires et al. (2025).

The environment does not depend on b, so an update gives each transition a threshold at random. One
set of weights thus learns every threshold, and serves for every η.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from distjax.ops.distribution import Distribution

KNOTS = 16
CANDIDATES = 64
# Among actions that are about equally safe, this share of the mean decides.
MEAN_WEIGHT = 0.02

Range = tuple[Array, Array]


def value(distribution: Distribution, thresholds: Float[Array, " batch"]) -> Array:
    """What acting maximises, `[batch, actions]`: nearly -E[(b - Z)⁺]."""
    return MEAN_WEIGHT * distribution.mean() - shortfall(distribution, thresholds)


def shortfall(distribution: Distribution, thresholds: Float[Array, " batch"]) -> Array:
    """E[(b - Z)⁺] of each action."""
    below = jax.nn.relu(thresholds[:, None, None] - distribution.locations)
    return Distribution(below, distribution.weights).mean()


def next_thresholds(thresholds: ArrayLike, reward: ArrayLike, discount: ArrayLike) -> Array:
    """What is left to reach after a reward. A discount of 0 is an episode's end."""
    return jnp.subtract(thresholds, reward) / jnp.where(discount, discount, 1)


def at_fractions(returns: Range, fractions: Array) -> Array:
    """Thresholds from a little below the range of the returns to a little above it."""
    low, high = returns
    return low + (high - low) * (1.2 * fractions - 0.1)


def embed(returns: Range, thresholds: Float[Array, " batch"]) -> Float[Array, "batch knots"]:
    """A threshold as the network's input: ramps that rise from 0 to 1 one after another."""
    first, last = at_fractions(returns, jnp.array([0.0, 1.0]))
    position = KNOTS * (thresholds - first) / (last - first)
    return jnp.clip(position[:, None] - jnp.arange(KNOTS, dtype=position.dtype)[None], 0, 1)
