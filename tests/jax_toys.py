"""Small JAX environments, as a user would write them."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import distjax


class Walk(distjax.JaxEnv):
    """A noisy walk that pays its position, and ends at 2 or after 6 steps."""

    num_actions, max_steps = 3, 6

    def __init__(self, noise=0.3):
        self.noise = noise

    def reset(self, key):
        return {"x": 0, "key": jax.random.wrap_key_data(key)}, jnp.zeros(2)

    def step(self, state, action, key):
        x = state["x"] + action - 1 + self.noise * jax.random.normal(key)
        return state | {"x": x}, jnp.array([x, action]), x, x >= 2


def make_walk(noise=0.3):
    return Walk(noise)


class Coins(distjax.JaxEnv):
    """Four steps, each of which pays -1 or 1. State t has 4 - t of them left."""

    num_actions, observation_space = 2, spaces.Discrete(5)

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        return state + 1, state + 1, jax.random.rademacher(key, ()), state == 3


def coins_left(count, gamma):
    """The equally likely returns of that many."""
    signs = np.array(list(np.ndindex((2,) * count))) * 2 - 1
    return signs @ gamma ** np.arange(count)


class Arms(distjax.JaxEnv):
    """Arm 0 pays 1. Arm 1 pays 2 on average, but -2 a third of the time."""

    num_actions = 2

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, state, action, key):
        risky = jnp.where(jax.random.uniform(key) < 1 / 3, -2.0, 4.0)
        return (), jnp.zeros(1), jnp.where(action, risky, 1.0), True


class Doors(distjax.JaxEnv):
    """An image, an index and a mask. A door that is shut costs 100."""

    num_actions, max_steps = 4, 5
    observation_space = spaces.Dict(
        grid=spaces.Box(0, 1, (5, 5, 1)),
        shut=spaces.Discrete(4),
        action_mask=spaces.Box(0, 1, (4,), np.int8),
    )

    def reset(self, key):
        shut = jax.random.randint(key, (), 0, 4)
        grid = jax.random.uniform(key, (5, 5, 1))
        return shut, {"grid": grid, "shut": shut, "action_mask": jnp.arange(4) != shut}

    def step(self, state, action, key):
        return *self.reset(key), jnp.where(action == state, -100, 1), False
