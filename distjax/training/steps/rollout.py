"""Learning from the newest steps, towards their λ-returns.

A rollout is the last T arrivals, kept in a replay that is just long enough. The weights stand still
while it is played, so the pass that picks each action also gives what the returns bootstrap from.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from distjax.agents.batch import Batch
from distjax.agents.model import Choices
from distjax.agents.numbers import pytree
from distjax.experience import sharded
from distjax.experience.replay import Replay, ReplayState
from distjax.ops.distribution import Distribution
from distjax.ops.returns import distributional_lambda_return, lambda_return
from distjax.runtime.engine import changes
from distjax.training.steps.base import LoopState, LoopStep, tallied


class Notes(NamedTuple):
    """Of each frame: the greedy action's return, and `episode-cvar`'s threshold, if any."""

    bootstrap: Distribution
    threshold: Any


class Lessons(NamedTuple):
    """Of each arrival: the λ-return of the step that led to it, and that step's threshold."""

    target: Distribution
    threshold: Float[Array, "steps envs"] | None


@pytree("agent", "replay", "beta", "cut", "lam")
@dataclass(frozen=True)
class RolloutStep(LoopStep):
    """A vector step is `write`, then `learn` if a rollout is complete, and then `choose`.

    Attributes:
        steps: T. Frame t of a run has row t mod T in the notes.
    """

    steps: int = field(kw_only=True)
    lam: float = field(kw_only=True)

    def init(self, seed: Array) -> LoopState:
        state = super().init(seed)
        notes = jax.eval_shape(self._look, state)[1]
        # Ones, so that the rows that a run does not begin with are distributions too.
        empty = jax.tree.map(lambda x: jnp.ones((self.steps, *x.shape), x.dtype), notes)
        return state._replace(rollout=empty)

    @changes("explorer", "rollout", output=sharded.SPLIT)
    def choose(
        self, state: LoopState, choices: Choices | None = None
    ) -> tuple[LoopState, Int[Array, " envs"]]:
        choices, notes = self._look(state)
        row = (state.clock - 1) % self.steps
        rollout = jax.tree.map(lambda rows, x: rows.at[row].set(x), state.rollout, notes)
        return super().choose(state._replace(rollout=rollout), choices)

    @changes("train", "tally")
    def learn(self, state: LoopState, count: int) -> tuple[LoopState, None]:
        """Passes over the rollout in a new order each time, for `count` updates in all."""
        keys, noise = self._update_keys(state, count + 2), self._held_noise(state, state.clock - 1)
        lessons, steps = self._lessons(state, keys[-1]), self._steps(state)

        def update(state: LoopState, given: tuple[Array, Array]) -> LoopState:
            batch, target = self._minibatch(state.replay, lessons, given[0])
            train, info = self.agent.update_towards(
                target, state.train, batch, given[1], steps, noise
            )
            return state._replace(train=train, tally=tallied(state.tally, info))

        return self._scan(update, state, (self._order(keys[-2], count), keys[:count])), None

    def _look(self, state: LoopState, clock: Array | None = None) -> tuple[Choices, Notes]:
        model, params, key = self.agent.model, state.train.params, self._acting_key(state)
        noise = self._held_noise(state, state.clock if clock is None else clock)
        observations = self.replay.observation(state.replay)
        choices = model.choices(params, observations, key, state.thresholds, held_noise=noise)
        bootstrap = model.bootstrap(params, choices, jax.random.fold_in(key, 3))
        return choices, Notes(bootstrap, state.thresholds)

    def _held_noise(self, state: LoopState, clock: Array) -> Array | None:
        """A policy's gradient must be that of the very weights which chose the actions."""
        if not self.agent.model.head.is_policy:
            return None
        return jax.random.fold_in(
            jax.random.fold_in(state.keys.act, 2**31 + 1), clock // self.steps
        )

    def _lessons(self, state: LoopState, key: Array) -> Lessons:
        store, (noted, thresholds) = state.store, state.rollout
        newest = self._look(state, state.clock - 1)[1].bootstrap
        following = jax.tree.map(lambda x, y: x.at[-1].set(y).swapaxes(0, 1), noted, newest)
        rows = (state.clock - self.steps + jnp.arange(self.steps)) % self.replay.rows
        rewards, discounts = store.rewards[rows].T, self.replay.gamma * ~store.terminals[rows].T
        # An episode's last step is followed by the first frame of another.
        is_last = jnp.roll(store.ring.ages[rows].T == 0, -1, axis=1)
        if following.locations.shape[-1] == 1:  # only the mean is learnt, so nothing need be drawn
            means = lambda_return(rewards, discounts, following.mean(), self.lam, is_last)
            target = Distribution.uniform(means[..., None])
        else:
            target = distributional_lambda_return(
                key, rewards, discounts, following, self.lam, is_last
            )
        target = jax.tree.map(lambda x: x.swapaxes(0, 1), target)
        return Lessons(target, None if thresholds is None else jnp.roll(thresholds, 1, axis=0))

    def _order(self, key: Array, count: int) -> Int[Array, "count batch"]:
        """Each update's places in the rollout. Every device shuffles its own share."""
        mesh = getattr(self.replay, "mesh", None)
        devices = mesh.size if mesh else 1
        size, batch = self.steps * self.envs // devices, self.batch // devices
        if size == batch:
            return jnp.tile(jnp.arange(size), (count, devices))
        keys = jax.random.split(key, (devices, -(-count * batch // size)))
        orders = jax.vmap(jax.vmap(lambda key: jax.random.permutation(key, size)))(keys)
        return orders.reshape(devices, -1, batch)[:, :count].swapaxes(0, 1).reshape(count, -1)

    def _minibatch(self, store: ReplayState, lessons: Lessons, places: Array) -> Any:
        if isinstance(replay := self.replay, sharded.ShardedReplay):
            specs = sharded.STATE, sharded.BY_ENV, sharded.SPLIT
            local = replay.on_each(lambda *x: _gather(replay.shard, *x), specs, sharded.SPLIT)
            return local(store, lessons, places)
        return _gather(replay, store, lessons, places)


def _gather(
    replay: Replay, store: ReplayState, lessons: Lessons, places: Int[Array, " batch"]
) -> tuple[Batch, Distribution]:
    """No step leads to an episode's first frame, so there the weight is 0."""
    times, envs = jnp.divmod(places, replay.envs)
    rows = (store.ring.clock - len(lessons.target.locations) + times) % replay.rows
    batch = replay.transitions(store, (rows - 1) % replay.rows * replay.envs + envs)
    target, threshold = jax.tree.map(lambda x: x[times, envs], lessons)
    weight = jnp.float32(store.ring.ages[rows, envs] > 0)
    return batch._replace(weight=weight, threshold=threshold), target
