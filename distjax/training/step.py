"""The device's half of the loop, as pure functions that know nothing of seeds or devices."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from distjax.agents.agent import Agent, TrainState, UpdateInfo
from distjax.agents.batch import Batch
from distjax.agents.exploration import held_dice
from distjax.experience.replay import Arrival, Priorities, Replay, ReplayState, Sample
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution

# In examples. A larger pass would take much memory, and its products would be no faster.
LARGEST_TARGET_PASS = 1024


class Keys(NamedTuple):
    """Each draw folds the clock into one of these, so they never change."""

    act: Array
    learn: Array


class Tally(NamedTuple):
    """Metrics added up on the device, the updates that they cover, and those that were dropped."""

    sums: Any
    kept: Array
    dropped: Array


class LoopState(NamedTuple):
    """One moment of a run."""

    train: TrainState
    replay: ReplayState
    keys: Keys

    def with_frames(self, frames: Any) -> "LoopState":
        """The same state around another array of frames, or around None."""
        ring = self.replay.ring._replace(frames=frames)
        return self._replace(replay=self.replay._replace(ring=ring))


@dataclass(frozen=True)
class LoopStep:
    """One vector step is `act`, and then `learn` while the emulators work."""

    agent: Agent
    replay: Replay

    def init(self, seed: Array) -> LoopState:
        """The state before the first step."""
        weights, act, learn = jax.random.split(jax.random.PRNGKey(seed), 3)
        return LoopState(self.agent.init(weights), self.replay.init(), Keys(act, learn))

    def act(
        self, replay: ReplayState, params: Params, key: Array, arrival: Arrival
    ) -> tuple[ReplayState, Int[Array, " envs"]]:
        """Writes the step that has arrived, and picks the next actions."""
        replay = self.replay.add(replay, arrival)
        clock, hold = replay.ring.clock, self.agent.schedule.config.policy.hold
        dice = held_dice(key, clock, self.replay.envs, hold) if hold > 1 else None
        observations, key = self.replay.observation(replay), jax.random.fold_in(key, clock)
        return replay, self.agent.act(params, observations, key, self._steps(replay), dice)

    def learn(
        self,
        learner: tuple[TrainState, Priorities, Tally],
        replay: ReplayState,
        key: Array,
        count: int,
    ) -> tuple[TrainState, Priorities, Tally]:
        """Runs `count` updates. The frames are only read, so no loop carries them."""
        key = jax.random.fold_in(key, replay.ring.clock)
        if self._targets_share_a_pass(count):
            return self._learn_from_one_target_pass(learner, replay, key, count)

        def body(index: Array, learner: Any) -> tuple[TrainState, Priorities, Tally]:
            train, priorities, tally = learner
            train, priorities, new = self.update(
                train, replay._replace(priorities=priorities), jax.random.fold_in(key, index)
            )
            return train, priorities, jax.tree.map(jnp.add, tally, new)

        return jax.lax.fori_loop(0, count, body, learner)

    def update(
        self, train: TrainState, replay: ReplayState, key: Array
    ) -> tuple[TrainState, Priorities, Tally]:
        """Draws a batch, learns from it, and gives it new priorities."""
        sample, key = self._draw(replay, key)
        train, info = self.agent.update(train, sample.batch, key, self._steps(replay))
        priorities = self.replay.reprioritise(replay.priorities, sample.slots, info.priorities)
        return train, priorities, _tally(info)

    def _draw(self, replay: ReplayState, key: Array) -> tuple[Sample, Array]:
        """A batch, and the key for its update."""
        sample_key, update_key = jax.random.split(key)
        schedule = self.agent.schedule
        size, beta = schedule.config.replay.batch, schedule.beta(self._steps(replay))
        return self.replay.sample(replay, sample_key, size, beta), update_key

    def _targets_share_a_pass(self, count: int) -> bool:
        """Whether the targets of `count` updates can be computed before the first, and should."""
        config = self.agent.schedule.config
        known_ahead = not self.replay.priority and not config.target.double
        # Noise gives each update weights of its own, and IQN's products are large already.
        # The patches torso has few weights to read, and is slower under `vmap`.
        saves_work = (
            config.network.noise == "none"
            and self.agent.model.network.embedding is None
            and config.network.torso != "patches"
        )
        fits = count * config.replay.batch <= LARGEST_TARGET_PASS
        return count > 1 and known_ahead and saves_work and fits

    def _learn_from_one_target_pass(
        self,
        learner: tuple[TrainState, Priorities, Tally],
        replay: ReplayState,
        key: Array,
        count: int,
    ) -> tuple[TrainState, Priorities, Tally]:
        """The same updates, with the target network's weights read once for all of them."""
        train, priorities, tally = learner
        replay, steps = replay._replace(priorities=priorities), self._steps(replay)

        def prepare(index: Array) -> tuple[Distribution, Batch, Array]:
            (batch, *_), update_key = self._draw(replay, jax.random.fold_in(key, index))
            return self.agent.bellman_target(train, batch, update_key, steps), batch, update_key

        def body(carry: Any, prepared: Any) -> tuple[tuple[TrainState, Tally], None]:
            (train, tally), (target, batch, key) = carry, prepared
            train, info = self.agent.update_towards(target, train, batch, key, steps)
            return (train, jax.tree.map(jnp.add, tally, _tally(info))), None

        (train, tally), _ = jax.lax.scan(body, (train, tally), jax.vmap(prepare)(jnp.arange(count)))
        return train, priorities, tally

    def _steps(self, replay: ReplayState) -> Array:
        # As a float, since the product can pass 2³¹.
        return jnp.float32(replay.ring.clock) * self.replay.envs


def _tally(info: UpdateInfo) -> Tally:
    sums = jax.tree.map(lambda x: jnp.where(info.finite, x, 0), info.metrics)
    return Tally(sums, jnp.int32(info.finite), jnp.int32(~info.finite))
