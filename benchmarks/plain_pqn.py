"""PQN as Flax's, Optax's and rlax's documentation would have it, to time distjax against.

It reads its settings from a resolved configuration. MinAtar's convolution is written as patches
times a matrix, since inside a scan a CPU takes seven times as long over the usual gradient. For the
same reason, Atari's updates are called one by one.
"""

import functools
import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax

from distjax.config.settings import Config
from distjax.envs import Stream

HE = nn.initializers.he_normal()


class QNetwork(nn.Module):
    actions: int
    hidden: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.dtype == jnp.uint8:
            x = x.transpose(0, 2, 3, 1) / 255
            for filters, size, stride in (32, 8, 4), (64, 4, 2), (64, 3, 1):
                x = nn.Conv(filters, (size, size), stride, "VALID", kernel_init=HE)(x)
                x = nn.relu(nn.LayerNorm()(x))
        elif x.ndim == 4:
            x = jnp.concatenate([x[:, i : i + 8, j : j + 8] for i, j in np.ndindex(3, 3)], -1)
            x = nn.relu(nn.LayerNorm()(nn.Dense(16, kernel_init=HE)(x)))
        else:
            x = nn.relu(nn.LayerNorm()(nn.Dense(self.hidden, kernel_init=HE)(x)))
        x = nn.Dense(self.hidden, kernel_init=HE)(x.reshape(len(x), -1))
        return nn.Dense(self.actions)(nn.relu(nn.LayerNorm()(x)))


class PlainAgent:
    def __init__(self, config: Config, actions: int) -> None:
        self.config, self.network = config, QNetwork(actions, config.network.hidden)
        steps, settings = config.frames // config.frames_per_step, config.optimizer
        updates = steps * config.rollout.epochs // config.batch
        rate = optax.linear_schedule(
            settings.learning_rate, settings.learning_rate * settings.decay, updates
        )
        self.rule = optax.chain(optax.clip_by_global_norm(settings.max_norm), optax.radam(rate))
        fall = int(config.policy.epsilon_share * steps)
        self.epsilon = optax.linear_schedule(1.0, config.policy.epsilon, fall)

    def init(self, key: jax.Array, observations: jax.Array) -> Any:
        params = self.network.init(key, observations)
        return params, self.rule.init(params)

    def act(self, params: Any, observations: Any, key: jax.Array, steps: Any) -> Any:
        q_values, keys = self.network.apply(params, observations), jax.random.split(key)
        explores = jax.random.uniform(keys[0], (len(q_values),)) < self.epsilon(steps)
        at_random = jax.random.randint(keys[1], explores.shape, 0, q_values.shape[-1])
        return jnp.where(explores, at_random, q_values.argmax(-1)), q_values.max(-1)

    def targets(self, params: Any, last: Any, values: Any, rewards: Any, done: Any) -> jax.Array:
        following = jnp.vstack([values[1:], self.network.apply(params, last).max(-1)])
        returns = functools.partial(rlax.lambda_returns, lambda_=self.config.target.lam)
        return jax.vmap(returns, 1, 1)(rewards, self.config.target.gamma * ~done, following)

    def order(self, key: jax.Array) -> jax.Array:
        rollout, batch = self.config.rollout, self.config.batch
        shuffle = functools.partial(jax.random.permutation, x=rollout.minibatches * batch)
        return jax.vmap(shuffle)(jax.random.split(key, rollout.epochs)).reshape(-1, batch)

    def update(self, data: Any, train: Any, places: jax.Array) -> tuple[Any, None]:
        observations, actions, targets = (x.reshape(-1, *x.shape[2:])[places] for x in data)

        def loss(params: Any) -> jax.Array:
            taken = rlax.batched_index(self.network.apply(params, observations), actions)
            return optax.l2_loss(taken, targets).mean()

        updates, state = self.rule.update(jax.grad(loss)(train[0]), train[1])
        return (optax.apply_updates(train[0], updates), state), None


class OnGymnax:
    """Whole rollouts in one compiled call, with the seeds vmapped."""

    def __init__(self, config: Config) -> None:
        import gymnax

        env, _ = gymnax.make(config.env.partition("::")[2])
        agent, count = PlainAgent(config, env.num_actions), config.environment.count
        self.steps, self.seeds = config.rollout.steps * count, config.seeds
        self.updates = config.rollout.epochs * config.rollout.minibatches

        def start(key: jax.Array) -> Any:
            observations, states = jax.vmap(env.reset)(jax.random.split(key, count))
            return agent.init(key, observations), observations, states, key, 0

        def rollout(carry: Any) -> Any:
            train, observations, states, key, steps = carry

            def step(now: Any, key: jax.Array) -> Any:
                keys = jax.random.split(key, count + 1)
                actions, values = agent.act(train[0], now[0], keys[0], steps)
                *after, reward, done = jax.vmap(env.step)(keys[1:], now[1], actions)[:4]
                return tuple(after), (now[0], actions, values, reward, done)

            keys = jax.random.split(key, config.rollout.steps + 2)
            now, (seen, actions, *played) = jax.lax.scan(step, (observations, states), keys[2:])
            data = seen, actions, agent.targets(train[0], now[0], *played)
            train, _ = jax.lax.scan(
                functools.partial(agent.update, data), train, agent.order(keys[1])
            )
            return train, *now, keys[0], steps + self.steps

        lift, keys = jax.vmap, jax.random.split(jax.random.PRNGKey(0), self.seeds)
        if self.seeds == 1:
            lift, keys = (lambda function: function), keys[0]
        self.rollout, self.carry = jax.jit(lift(rollout)), jax.jit(lift(start))(keys)
        self.run_for(0)
        self.run_for(0)  # the first call's types were weak

    def run_for(self, seconds: float) -> tuple[float, float]:
        """Steps and updates per second, over all seeds."""
        started, rollouts = time.perf_counter(), 0
        while not rollouts or time.perf_counter() - started < seconds:
            self.carry, rollouts = jax.block_until_ready(self.rollout(self.carry)), rollouts + 1
        rate = self.seeds * rollouts / (time.perf_counter() - started)
        return rate * self.steps, rate * self.updates


class OnAtari:
    """The same emulators as distjax's, with the frames stacked and the rollout kept by NumPy."""

    def __init__(self, config: Config, stream: Stream) -> None:
        self.config, self.stream, self.steps = config, stream, 0
        agent, self.key = PlainAgent(config, stream.spec.num_actions), jax.random.PRNGKey(0)
        self.stacks = np.repeat(stream.reset().frame[:, None], 4, axis=1)
        self.train = agent.init(self.key, self.stacks)
        self.act, self.targets, self.order = map(jax.jit, (agent.act, agent.targets, agent.order))
        self.update = jax.jit(agent.update, donate_argnums=1)

    def run_for(self, seconds: float) -> tuple[float, float]:
        """Frames and updates per second, over one rollout."""
        started, rows = time.perf_counter(), []
        self.key, order_key, *keys = jax.random.split(self.key, self.config.rollout.steps + 2)
        for key in keys:
            actions, values = jax.device_get(self.act(self.train[0], self.stacks, key, self.steps))
            self.stream.send(actions)
            step = self.stream.recv()
            done = step.terminated | step.truncated | step.life_lost
            rows.append((self.stacks, actions, values, step.reward.clip(-1, 1), done))
            self.stacks = np.concatenate([self.stacks[:, 1:], step.frame[:, None]], axis=1)
        seen, actions, *played = map(np.stack, zip(*rows, strict=True))
        data = jax.device_put((seen, actions, self.targets(self.train[0], self.stacks, *played)))
        for places in (order := np.asarray(self.order(order_key))):
            self.train, _ = self.update(data, self.train, places)
        jax.block_until_ready(self.train)
        self.steps += actions.size
        seconds = time.perf_counter() - started
        return 4 * actions.size / seconds, len(order) / seconds
