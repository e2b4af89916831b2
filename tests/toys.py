"""Small environments and parts, as a user would write them."""

import os
import time

import flax.linen as nn
import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import optax

import distjax
from distjax.envs import env_seeds


class Toy(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start()
        return self.observe(), {}

    def start(self):
        return 0

    def observe(self):
        return self.state

    def draw(self, values, chances):
        return float(values[np.searchsorted(np.cumsum(chances), self.np_random.random())])


SKEWED = ([0.0, 1.0, 4.0], [0.625, 0.25, 0.125])
TWO_PEAKED = ([-3.0, -2.0, 2.0, 3.0], [0.25, 0.25, 0.25, 0.25])


class Known(Toy):
    """0 pays 1 and leads to 1, which pays SKEWED; 2 pays -1 and leads to 3, TWO_PEAKED."""

    def start(self):
        return 2 * int(self.np_random.integers(2))

    def step(self, action):
        if self.state in (0, 2):
            self.state += 1
            return self.state, 2.0 - self.state, False, False, {}
        return self.state, self.draw(*(SKEWED if self.state == 1 else TWO_PEAKED)), True, False, {}


class Arms(Toy):
    """Arm 0 pays 1. Arm 1 pays 2 on average, but -2 a third of the time."""

    reward_range = (-2.0, 4.0)

    def step(self, action):
        return 0, self.draw([-2, 4], [1 / 3, 2 / 3]) if action else 1.0, True, False, {}


class Pictures(Toy):
    """Ten steps of random images. Action 1 pays if the first pixel is bright, else action 0."""

    observation_space = gym.spaces.Box(0, 255, (6, 5, 3), np.uint8)
    reward_range = (0.0, 1.0)

    def observe(self):
        self.picture = self.np_random.integers(256, size=(6, 5, 3), dtype=np.uint8)
        return self.picture

    def step(self, action):
        self.state += 1
        reward = float(action == (self.picture[0, 0, 0] > 127))
        return self.observe(), reward, self.state == 10, False, {}


class Poisoned(Pictures):
    """From its hundredth step, pays so much that a quantile loss overflows."""

    steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        return observation, 3e38 if self.steps > 100 else reward, *rest


class Unlucky(Poisoned):
    """Poisoned only in the first environment of seed 0's first launch."""

    def reset(self, *, seed=None, options=None):
        if seed not in (None, env_seeds(0, "train", 0, 1)[0]):
            self.steps = -np.inf
        return super().reset(seed=seed)


class Fragile(Pictures):
    """Breaks or hangs on its second step when the variable FRAGILE says so."""

    def step(self, action):
        if self.state and os.environ.get("FRAGILE") == "break":
            raise RuntimeError("the toy broke")
        if self.state and os.environ.get("FRAGILE") == "hang":
            time.sleep(600)
        return super().step(action)


class Pennies(Pictures):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0004, *rest


class Slow(Pictures):
    seconds = 0.001

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


class Sleepy(Slow):
    seconds = 0.02


for toy in (Known, Arms, Pictures, Poisoned, Unlucky, Fragile, Pennies, Slow, Sleepy):
    gym.register(f"{toy.__name__}-v0", toy)


class Torso(nn.Module):
    width: int = 7

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.width)(x.reshape(len(x), -1)))


class MeanAndSpread(distjax.Head):
    """Two atoms, at the mean plus and minus a learnt spread."""

    outputs = 2

    def distribution(self, raw):
        mean, spread = raw[..., :1], raw[..., 1:]
        return distjax.Distribution.uniform(jnp.concatenate([mean - spread, mean + spread], -1))

    def loss(self, prediction, target):
        return distjax.wasserstein(prediction.distribution.locations, target.locations)


def squared_loss(prediction, target):
    error = target.mean() - prediction.distribution.mean()
    return error**2, {"absolute_error": abs(error)}


def faulty_loss(prediction, target):
    return prediction.logits


def flipped_tau_loss(prediction, target):
    quantiles = prediction.distribution.locations
    return distjax.quantile_huber_loss(quantiles, 1 - prediction.taus, target.locations, 0.0)


class Spread(distjax.Term):
    """Pulls every action's spread towards `size`."""

    def __init__(self, weight=1.0, size=0.0):
        self.weight, self.size = weight, size

    def loss(self, inputs):
        spread = inputs.distributions.locations.std(axis=-1)
        return ((spread - self.size) ** 2).mean(axis=-1), {"spread": spread}


class RewardModel(distjax.Term):
    """Predicts the reward from the features, with a layer and an optimiser of its own."""

    optimizer = optax.sgd(0.5)

    def init(self, key, features, spec):
        return jnp.zeros((features.shape[-1], spec.num_actions))

    def loss(self, inputs):
        predicted = (inputs.features @ inputs.own_params)[..., None]
        taken = distjax.take_action(predicted, inputs.batch.action)[:, 0]
        return (taken - inputs.batch.reward) ** 2 / inputs.features.shape[-1]


def scaled_loss(prediction, target, scale):
    return scale * squared_loss(prediction, target)[0]


class InTurn(distjax.Explorer):
    """Plays each action for `length` steps, and counts the episodes that begin."""

    def __init__(self, length=1):
        self.length = length

    def init(self, key, envs, spec):
        return {"clock": 0, "episodes": jnp.zeros(envs, int)}

    def choose(self, inputs, state):
        action = state["clock"] // self.length % inputs.values.shape[-1]
        state = {"clock": state["clock"] + 1, "episodes": state["episodes"] + inputs.first}
        return jnp.full(len(inputs.values), action), state


sgd = optax.sgd(0.01)
