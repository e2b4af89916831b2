"""Random actions that last, after the temporally extended ε-greedy of Dabney et al. (2021).

Actions drawn anew at each step cancel out, and hardly ever cross Freeway's road.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def held_dice(key: Array, clock: Int[Array, ""], envs: int, hold: int) -> Float[Array, "2 envs"]:
    """Two uniform draws for each environment, which stay the same for some ticks of the clock.

    The environments keep theirs for `hold`, `hold // 2`, ..., 1 ticks in turn. They are a function
    of the clock, so there is no state to save, and the share of random actions is still ε.
    """
    places = jnp.arange(envs)
    periods = clock // (hold >> places % hold.bit_length())

    def roll(place: Array, period: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(jax.random.fold_in(key, place), period), (2,))

    return jax.vmap(roll, out_axes=1)(places, periods)
