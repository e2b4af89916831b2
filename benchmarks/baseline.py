"""The plain baseline: the agents as the documentation of Flax, Optax and rlax would have them.

One environment, a NumPy replay of whole stacks, and a jitted update. It takes its sizes and rates
from the same configuration as distjax, and shares none of its learning code.
"""

import collections
import time
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax

from distjax.config import Config
from distjax.envs import Stream, VectorStep
from distjax.training.plan import resolve

CAPACITY = 8192


class NoisyDense(nn.Module):
    """Factorised noise applied to the inputs and outputs, which is faster than to the weights."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def noise(size: int) -> jax.Array:
            normal = jax.random.normal(self.make_rng("noise"), (size,))
            return jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))

        spread = nn.initializers.constant(0.5 / x.shape[-1] ** 0.5)
        sigma = nn.Dense(self.features, kernel_init=spread, bias_init=spread)
        return nn.Dense(self.features)(x) + noise(self.features) * sigma(x * noise(x.shape[-1]))


class Network(nn.Module):
    """From `[batch, 84, 84, 4]` frames to `[batch, actions, atoms]`."""

    config: Config
    actions: int

    @nn.compact
    def __call__(self, frames: jax.Array, taus: jax.Array | None = None) -> jax.Array:
        network, head = self.config.network, self.config.head
        x = frames.astype(jnp.float32) / 255
        for features, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = nn.relu(nn.Conv(features, (size, size), stride, "VALID")(x))
        x = x.reshape(len(x), -1)
        if taus is not None:
            cosines = jnp.cos(jnp.pi * jnp.arange(head.embedding_size) * taus[..., None])
            x = x[:, None] * nn.relu(nn.Dense(x.shape[-1])(cosines))
        dense = nn.Dense if network.noise == "none" else NoisyDense
        atoms = (head.atoms or 1) + 2 * (head.kind == "non-crossing")

        def stream(actions: int) -> jax.Array:
            hidden = nn.relu(dense(network.hidden)(x))
            return dense(actions * atoms)(hidden).reshape(*x.shape[:-1], actions, atoms)

        out = stream(self.actions)
        if network.dueling:
            out = stream(1) + out - out.mean(axis=-2, keepdims=True)
        if head.kind == "non-crossing":
            fractions = jnp.cumsum(nn.softmax(out[..., :-2]), axis=-1)
            out = nn.relu(out[..., -2:-1] + 1) * fractions + out[..., -1:]
        return out if taus is None else out[..., 0].swapaxes(1, 2)


class Replay:
    """A ring of transitions, with a sum tree if they have priorities."""

    def __init__(self, exponent: float) -> None:
        self.stacks = np.zeros((2, CAPACITY, 84, 84, 4), np.uint8)
        self.actions = np.zeros(CAPACITY, np.int32)
        self.rewards, self.discounts = np.zeros((2, CAPACITY), np.float32)
        self.tree, self.largest, self.exponent = np.zeros(2 * CAPACITY), 1.0, exponent
        self.added, self.rng = 0, np.random.default_rng(0)

    def add(self, stack: Any, action: int, reward: float, discount: float, following: Any) -> None:
        slot = self.added % CAPACITY
        self.stacks[0, slot], self.stacks[1, slot] = stack, following
        self.actions[slot], self.rewards[slot], self.discounts[slot] = action, reward, discount
        self.added += 1
        if self.exponent:
            self.prioritise(slot, self.largest)

    def prioritise(self, slots: Any, priorities: Any) -> None:
        self.largest = max(self.largest, np.max(priorities))
        nodes = slots + CAPACITY
        self.tree[nodes] = priorities**self.exponent
        for _ in range(CAPACITY.bit_length() - 1):
            nodes = nodes // 2
            self.tree[nodes] = self.tree[2 * nodes] + self.tree[2 * nodes + 1]

    def sample(self, size: int, beta: float) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        slots, weights = self.rng.integers(min(self.added, CAPACITY), size=size), np.ones(size)
        if self.exponent:
            mass = (np.arange(size) + self.rng.random(size)) / size * self.tree[1]
            nodes = np.ones(size, int)
            while nodes[0] < CAPACITY:
                right = mass > self.tree[2 * nodes]
                mass, nodes = mass - right * self.tree[2 * nodes], 2 * nodes + right
            slots, weights = nodes - CAPACITY, self.tree[nodes] ** -beta
        stack, following = self.stacks[0, slots], self.stacks[1, slots]
        weights = (weights / weights.max()).astype(np.float32)
        steps = self.actions[slots], self.rewards[slots], self.discounts[slots]
        return slots, (stack, *steps, following, weights)


class Baseline:
    """One agent and its loop, after a warm-up: the actions and steps that `stream` has played."""

    def __init__(
        self, config: Config, stream: Stream, warmup: Sequence[tuple[Any, VectorStep]]
    ) -> None:
        self.config, spec, _ = resolve(config)
        config, settings = self.config, self.config.optimizer
        self.network = Network(config, spec.num_actions)
        self.optimizer = (
            optax.adam(settings.learning_rate, eps=settings.eps)
            if settings.kind == "adam"
            else optax.rmsprop(settings.learning_rate, 0.95, settings.eps, centered=True)
        )
        if settings.max_norm:
            clip = optax.clip_by_global_norm(settings.max_norm)
            self.optimizer = optax.chain(clip, self.optimizer)
        self.key = jax.random.PRNGKey(0)
        self.stack = np.zeros((84, 84, 4), np.uint8)
        taus = self._taus(self.key, 1, 1)
        rngs = {"params": self.key, "noise": self.key}
        self.params = self.target_params = jax.jit(self.network.init)(rngs, self.stack[None], taus)
        self.optimizer_state = self.optimizer.init(self.params)
        self.act, self.update = jax.jit(self._act), jax.jit(self._update)
        self.replay = Replay(config.replay.priority)
        self.recent: collections.deque = collections.deque(maxlen=config.target.n)
        self.stream, self.steps, self.updates = stream, 0, 0
        # The ring would overwrite anything older.
        for actions, step in warmup[-CAPACITY - config.target.n :]:
            self.remember(actions[0], step)
        while self.updates < 2:
            self.step()

    def run_for(self, seconds: float) -> tuple[float, float]:
        """Trains for about this long, and returns frames/s and updates/s."""
        steps, updates, start = self.steps, self.updates, time.perf_counter()
        while time.perf_counter() - start < seconds:
            before = self.updates
            while self.updates == before:
                self.step()
        jax.block_until_ready(self.params)
        elapsed = time.perf_counter() - start
        return 4 * (self.steps - steps) / elapsed, (self.updates - updates) / elapsed

    def step(self) -> None:
        config = self.config
        self.key, action = self.act(self.params, self.stack, self.key)
        action = int(action)
        self.stream.send([action])
        self.remember(action, self.stream.recv())
        if self.steps % config.replay.steps_per_update == 0:
            self.learn()
        if self.steps % config.target.period == 0:
            self.target_params = self.params

    def remember(self, action: int, step: VectorStep) -> None:
        config = self.config
        following = np.concatenate([self.stack[..., 1:], step.frame[0][..., None]], axis=-1)
        discount = 0.0 if step.terminated[0] or step.life_lost[0] else config.target.gamma
        self.recent.append((self.stack, action, np.sign(step.reward[0]), discount))
        if step.first[0]:
            self.recent.clear()
        if len(self.recent) == config.target.n:
            reward, discount = 0.0, 1.0
            for _, _, step_reward, step_discount in self.recent:
                reward, discount = reward + discount * step_reward, discount * step_discount
            self.replay.add(*self.recent[0][:2], reward, discount, following)
        self.stack, self.steps = following, self.steps + 1

    def learn(self) -> None:
        slots, batch = self.replay.sample(self.config.replay.batch, self.config.replay.beta)
        self.key, self.params, self.optimizer_state, losses = self.update(
            self.params, self.target_params, self.optimizer_state, batch, self.key
        )
        if self.replay.exponent:
            self.replay.prioritise(slots, np.abs(np.asarray(losses)) + 1e-8)
        self.updates += 1

    def _taus(self, key: jax.Array, batch: int, count: int | None) -> jax.Array | None:
        implicit = self.config.head.kind == "implicit"
        return jax.random.uniform(key, (batch, count)) if implicit else None

    def _apply(self, params: Any, frames: jax.Array, key: jax.Array, count: int | None) -> Any:
        tau_key, noise_key = jax.random.split(key)
        taus = self._taus(tau_key, len(frames), count)
        return self.network.apply(params, frames, taus, rngs={"noise": noise_key}), taus

    def _support(self) -> jax.Array:
        return jnp.linspace(self.config.head.v_min, self.config.head.v_max, self.config.head.atoms)

    def _means(self, out: jax.Array) -> jax.Array:
        if self.config.head.kind == "categorical":
            return nn.softmax(out) @ self._support()
        return out.mean(axis=-1)

    def _act(self, params: Any, stack: jax.Array, key: jax.Array) -> Any:
        key, network_key, explore_key = jax.random.split(key, 3)
        out, _ = self._apply(params, stack[None], network_key, self.config.head.policy_samples)
        policy = rlax.epsilon_greedy(self.config.policy.epsilon)
        return key, policy.sample(explore_key, self._means(out)[0])

    def _update(self, params: Any, target_params: Any, state: Any, batch: Any, key: Any) -> Any:
        key, loss_key = jax.random.split(key)

        def objective(params: Any) -> tuple[jax.Array, jax.Array]:
            losses = self._losses(params, target_params, batch[:-1], loss_key)
            return (batch[-1] * losses).mean(), losses

        grads, losses = jax.grad(objective, has_aux=True)(params)
        updates, state = self.optimizer.update(grads, state)
        return key, optax.apply_updates(params, updates), state, losses

    def _losses(self, params: Any, target_params: Any, batch: Any, key: jax.Array) -> jax.Array:
        frames, action, reward, discount, following = batch
        head, keys, step = self.config.head, jax.random.split(key, 3), (action, reward, discount)
        out, taus = self._apply(params, frames, keys[0], head.samples)
        target, _ = self._apply(target_params, following, keys[1], head.target_samples)
        selector = target
        if self.config.target.double or head.kind == "implicit":
            chooser = params if self.config.target.double else target_params
            selector, _ = self._apply(chooser, following, keys[2], head.policy_samples)
        if head.kind == "scalar":
            errors = jax.vmap(rlax.double_q_learning)(
                out[..., 0], *step, target[..., 0], selector[..., 0]
            )
            return rlax.huber_loss(errors, head.kappa)
        if head.kind == "categorical":
            loss = jax.vmap(rlax.categorical_double_q_learning, (None, 0, 0, 0, 0, None, 0, 0))
            return loss(self._support(), out, *step, self._support(), target, self._means(selector))
        if taus is None:
            taus = jnp.broadcast_to((jnp.arange(head.atoms) + 0.5) / head.atoms, out.shape[::2])
        out, selector, target = (x.swapaxes(1, 2) for x in (out, selector, target))
        loss = jax.vmap(rlax.quantile_q_learning, (0, 0, 0, 0, 0, 0, 0, None))
        return loss(out, taus, *step, selector, target, head.kappa)
