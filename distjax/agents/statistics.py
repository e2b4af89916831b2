"""Running statistics that make an agent indifferent to its environment's units.

They are kept among the weights, under `STATISTICS`, so they are saved and loaded with them, and the
target network has its own copy. No gradient changes them: each update adds its batch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.agents.numbers import pytree
from distjax.config.spec import Spec
from distjax.networks.inputs import Moments, Unpacked, encode
from distjax.ops.distribution import Distribution

STATISTICS = "statistics"
# A target reaches this many standard deviations from its mean. From √3 on, the uniform
# distribution of a fresh categorical head would widen its own support without end.
REACH = 1.6
# For each update: how fast an extreme is forgotten, and how fast the range follows the extremes.
FORGETTING, FOLLOWING = 5e-4, 1e-2
NARROWEST_RANGE = 1e-12


class ReturnRange(NamedTuple):
    """`low` and `high` glide towards the extremes of recent targets, and always enclose 0."""

    low: Float[Array, ""]
    high: Float[Array, ""]
    lowest: Float[Array, ""]
    highest: Float[Array, ""]


@pytree()
@dataclass(frozen=True)
class Statistics:
    """Which statistics an agent keeps.

    Attributes:
        observations: The mean and the variance of each vector and image, over all batches.
        returns: The range of the Bellman targets.
    """

    spec: Spec
    observations: bool = False
    returns: bool = False

    def init(self, example: Unpacked) -> dict[str, Any]:
        """Those of no batch at all."""
        state: dict[str, Any] = {}
        if self.observations:
            state["observations"] = jax.tree.map(jnp.zeros_like, self._moments(example))
        if self.returns:
            state["returns"] = ReturnRange(*(jnp.zeros((), jnp.float32) for _ in range(4)))
        return state and state | {"batches": jnp.zeros((), jnp.float32)}

    def add(self, old: dict[str, Any], observations: Unpacked, target: Distribution) -> Any:
        """The statistics after one more batch."""
        new = {"batches": old["batches"] + 1}
        share = 1 / new["batches"]
        if self.observations:
            pairs = zip(old["observations"], self._moments(observations), strict=True)
            new["observations"] = tuple(x and _pooled(x, y, share) for x, y in pairs)
        if self.returns:
            new["returns"] = _followed(old["returns"], target, jnp.maximum(share, FOLLOWING))
        return new

    def _moments(self, observations: Unpacked) -> tuple[Moments | None, ...]:
        def of_part(values: Array, part: Spec) -> Moments | None:
            if part.kind == "discrete":
                return None
            x = encode(values, part, jnp.float32)
            x = x.reshape(-1, x.shape[-1])
            offsets = x - x[:1]  # exactly 0 for a constant, however large
            return Moments(x[0] + offsets.mean(axis=0), offsets.var(axis=0))

        return tuple(map(of_part, observations.parts, self.spec.inputs))


def return_range(statistics: dict[str, Any]) -> tuple[Array, Array]:
    """The lowest and the highest return to expect. They differ even before the first reward."""
    low, high = statistics["returns"][:2]
    return low, jnp.maximum(high, low + NARROWEST_RANGE)


def _pooled(old: Moments, new: Any, share: Array) -> Moments:
    gap = new.mean - old.mean
    variance = (1 - share) * (old.variance + share * gap**2) + share * new.variance
    return Moments(old.mean + share * gap, variance)


def _followed(old: ReturnRange, target: Distribution, rate: Array) -> ReturnRange:
    mean = target.mean()
    squares = Distribution((target.locations - mean[:, None]) ** 2, target.weights)
    reach = REACH * jnp.sqrt(squares.mean())
    lowest = jnp.minimum((1 - FORGETTING) * old.lowest, (mean - reach).min())
    highest = jnp.maximum((1 - FORGETTING) * old.highest, (mean + reach).max())
    low, high = old.low + rate * (lowest - old.low), old.high + rate * (highest - old.high)
    return ReturnRange(low, high, lowest, highest)
