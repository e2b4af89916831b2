"""What an update learns from."""

from typing import NamedTuple

from jaxtyping import Array, Float, Int, Shaped


class Batch(NamedTuple):
    """n-step transitions.

    Attributes:
        reward: The discounted sum of up to n rewards.
        discount: γ to the power of their number, or 0 after a terminal state.
        next_observation: The one to bootstrap from.
        weight: Importance weights; none means 1.
        threshold: That of `episode-cvar`. An update draws it, if the network takes one.
    """

    observation: Shaped[Array, "batch ..."]
    action: Int[Array, " batch"]
    reward: Float[Array, " batch"]
    discount: Float[Array, " batch"]
    next_observation: Shaped[Array, "batch ..."]
    weight: Float[Array, " batch"] | None = None
    threshold: Float[Array, " batch"] | None = None
