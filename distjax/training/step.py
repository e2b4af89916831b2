"""The device's half of the loop, as pure functions that know nothing of seeds or devices."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from distjax.agents.agent import Agent, TrainState
from distjax.agents.exploration import held_dice
from distjax.networks.network import Params
from distjax.replay.buffer import Arrival, Priorities, Replay, ReplayState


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
        sample_key, update_key = jax.random.split(key)
        steps, schedule = self._steps(replay), self.agent.schedule
        size = schedule.config.replay.batch
        sample = self.replay.sample(replay, sample_key, size, schedule.beta(steps))
        train, info = self.agent.update(train, sample.batch, update_key, steps)
        priorities = self.replay.reprioritise(replay.priorities, sample.slots, info.priorities)
        sums = jax.tree.map(lambda x: jnp.where(info.finite, x, 0), info.metrics)
        return train, priorities, Tally(sums, jnp.int32(info.finite), jnp.int32(~info.finite))

    def _steps(self, replay: ReplayState) -> Array:
        # As a float, since the product can pass 2³¹.
        return jnp.float32(replay.ring.clock) * self.replay.envs
