"""A run's state, acting, and learning from a replay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from distjax.agents.agent import Agent, TrainState, UpdateInfo
from distjax.agents.episode_cvar import next_thresholds
from distjax.agents.model import Choices
from distjax.agents.numbers import pytree
from distjax.agents.schedule import Ramp
from distjax.agents.statistics import STATISTICS, return_range
from distjax.envs.jax.world import World
from distjax.experience import sharded
from distjax.experience.priorities import Priorities
from distjax.experience.replay import Arrival, Replay, ReplayState, Sample
from distjax.networks.network import weight_sigmas
from distjax.runtime.engine import changes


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
    """One moment of a run.

    Attributes:
        store: The replay without its priorities, since learning changes only those.
        explorer: The explorer's own state.
        clock: Vector steps taken.
        thresholds: Those of `episode-cvar`.
        rollout: What was noted while the newest steps were played, if those are learnt from.
        world: The environments, if they are JAX's. Others start new episodes on resuming.
    """

    train: TrainState
    store: ReplayState
    priorities: Priorities
    explorer: Any
    clock: Int[Array, ""]
    keys: Keys
    tally: Any
    thresholds: Any = None
    rollout: Any = None
    world: Any = None

    @property
    def replay(self) -> ReplayState:
        return self.store._replace(priorities=self.priorities)

    def with_replay(self, replay: ReplayState) -> "LoopState":
        return self._replace(store=replay._replace(priorities=None), priorities=replay.priorities)

    @property
    def frames(self) -> Any:
        return self.store.ring.frames

    def with_frames(self, frames: Any) -> "LoopState":
        return self._replace(
            store=self.store._replace(ring=self.store.ring._replace(frames=frames))
        )

    def saved_parts(self) -> dict[str, Any]:
        parts = {
            "weights": self.train.params,
            "learner": {"train": self.train._replace(params=None), "keys": self.keys},
            "explorer": self.explorer,
            "replay/steps": self.with_frames(None).replay,
        }
        if self.rollout is not None:
            parts["replay/rollout"] = self.rollout
        if self.world is not None:
            parts["replay/world"] = {"world": self.world, "thresholds": self.thresholds}
        return parts

    def restored(self, parts: dict[str, Any], clock: Any) -> "LoopState":
        train = parts["learner"]["train"]._replace(params=parts["weights"])
        state = self._replace(train=train, keys=parts["learner"]["keys"], clock=clock)
        state = state._replace(rollout=parts.get("replay/rollout"), **parts.get("replay/world", {}))
        return state._replace(explorer=parts["explorer"]).with_replay(parts["replay/steps"])


@pytree("agent", "replay", "beta", "cut")
@dataclass(frozen=True)
class LoopStep:
    """One vector step is `act`, and then `learn` while the environments work.

    Attributes:
        beta: The importance exponent.
        envs: The steps in one vector step.
        batch: Transitions in an update.
        joint_targets: Up to this many updates have their targets computed in one pass.
        cut: The `limit` of `Replay.sample`, as a share of the returns' range.
        world: The environment, if it is one of JAX's.
    """

    agent: Agent
    replay: Replay
    beta: Ramp
    envs: int
    batch: int
    joint_targets: int = 1
    cut: float | None = None
    world: World | None = None

    def init(self, seed: Array) -> LoopState:
        """The state before the first step."""
        weights_key, *keys = jax.random.split(jax.random.PRNGKey(seed), 3)
        train, replay, clock = self.agent.init(weights_key), self.replay.init(), jnp.int32(0)
        explorer = self.agent.explorer.init(keys[0], self.envs, self.replay.spec)
        state = LoopState(train, replay, replay.priorities, explorer, clock, Keys(*keys), None)
        state = state._replace(
            thresholds=self.agent.draw_thresholds(train.params, keys[0], self.envs)
        )
        if self.world is not None:
            world_keys = jax.random.split(jax.random.fold_in(keys[0], 2**31), self.envs)
            state = state._replace(world=self.world.init(world_keys))
        tally = jax.eval_shape(self.update, state, keys[1]).tally
        return state.with_replay(replay)._replace(tally=jax.tree.map(jnp.zeros_like, tally))

    def partitioning(self) -> LoopState:
        """Only the environments and what they have played are split over a mesh."""
        state = LoopState._make([sharded.REPLICATED] * len(LoopState._fields))
        return state.with_replay(sharded.STATE)._replace(
            rollout=sharded.BY_ENV, world=sharded.SPLIT
        )

    @changes("store", "priorities", "explorer", "clock", "thresholds", output=sharded.SPLIT)
    def act(self, state: LoopState, arrival: Arrival) -> tuple[LoopState, Int[Array, " envs"]]:
        """Writes the step that has arrived, and picks the next actions."""
        return self.choose(self.write(state, arrival)[0])

    @changes("store", "priorities", "clock", "thresholds")
    def write(self, state: LoopState, arrival: Arrival) -> tuple[LoopState, None]:
        """Adds a step to the replay."""
        state = state.with_replay(self.replay.add(state.replay, arrival))
        state = state._replace(clock=state.clock + 1)
        # Each episode gets a threshold at random, so that the agent meets the states of all.
        fresh = self.agent.draw_thresholds(state.train.params, self._acting_key(state), self.envs)
        if fresh is None:
            return state, None
        later = next_thresholds(state.thresholds, arrival.reward, self.replay.gamma)
        return state._replace(thresholds=jnp.where(arrival.first, fresh, later)), None

    def choose(
        self, state: LoopState, choices: Choices | None = None
    ) -> tuple[LoopState, Int[Array, " envs"]]:
        """Picks the actions for the newest step."""
        ring, observations = state.store.ring, self.replay.observation(state.replay)
        first, key = ring.ages[(ring.clock - 1) % self.replay.rows] == 0, self._acting_key(state)
        seen = observations, first, key, self._steps(state), state.thresholds, choices
        actions, explorer = self.agent.explore(state.train.params, state.explorer, *seen)
        return state._replace(explorer=explorer), actions

    @changes("clock")
    def tick(self, state: LoopState) -> tuple[LoopState, Array]:
        """Counts a vector step without playing it. The output is ready once earlier updates are."""
        return state._replace(clock=state.clock + 1), state.tally.kept + 1

    @changes("store", "priorities")
    def fill(self, state: LoopState, *steps: Array) -> tuple[LoopState, None]:
        """See `Replay.filled`."""
        return state.with_replay(self.replay.filled(state.replay, *steps)), None

    @changes("train", "priorities", "tally")
    def learn(self, state: LoopState, count: int) -> tuple[LoopState, None]:
        """Runs `count` updates. A GPU would ask the host about a loop of unknown length."""
        keys = self._update_keys(state, count)
        if 1 < count <= self.joint_targets:
            drawn = jax.vmap(self._with_target, (None, 0))(state, keys)
            return self._scan(self._update_towards, state, drawn), None
        return self._scan(self.update, state, keys), None

    def update(self, state: LoopState, key: Array) -> LoopState:
        """Draws a batch, learns from it, and gives it new priorities."""
        return self._update_towards(state, self._with_target(state, key))

    @changes("train")
    def sync_target(self, state: LoopState) -> tuple[LoopState, None]:
        """Copies the online weights to the target network."""
        return state._replace(train=self.agent.sync_target(state.train)), None

    @changes("priorities")
    def rerank(self, state: LoopState) -> tuple[LoopState, None]:
        """See `Replay.rerank`."""
        return state._replace(priorities=self.replay.rerank(state.priorities)), None

    @changes("tally")
    def take_tally(self, state: LoopState) -> tuple[LoopState, tuple[Tally, dict[str, Array]]]:
        """Gives the tally and starts a new one. Also gives each noisy layer's mean abs(σ)."""
        sigmas = {name: abs(x).mean() for name, x in weight_sigmas(state.train.params).items()}
        return state._replace(tally=jax.tree.map(jnp.zeros_like, state.tally)), (
            state.tally,
            sigmas,
        )

    @changes()
    def peek(self, state: LoopState, size: int) -> tuple[LoopState, Sample]:
        """Some transitions, drawn without a trace on the run."""
        return state, self.replay.sample(state.replay, jax.random.PRNGKey(0), size)

    def _acting_key(self, state: LoopState) -> Array:
        return jax.random.fold_in(state.keys.act, state.clock)

    def _update_keys(self, state: LoopState, count: int) -> Array:
        key = jax.random.fold_in(state.keys.learn, state.clock)
        return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))

    def _scan(self, update: Callable[..., LoopState], state: LoopState, inputs: Any) -> LoopState:
        def body(learnt: dict[str, Any], given: Any) -> tuple[dict[str, Any], None]:
            new = update(state._replace(**learnt), given)
            return {name: getattr(new, name) for name in learnt}, None

        # The frames are only read, so the loop does not carry them.
        learnt = {"train": state.train, "priorities": state.priorities, "tally": state.tally}
        return state._replace(**jax.lax.scan(body, learnt, inputs)[0])

    def _with_target(self, state: LoopState, key: Array) -> tuple[Sample, Any, Array]:
        """A batch, its Bellman target, and the key for its update."""
        (sample_key, key), steps = jax.random.split(key), self._steps(state)
        limit = None
        if self.cut is not None:
            low, high = return_range(state.train.params[STATISTICS])
            limit = self.cut * (high - low)
        sample = self.replay.sample(state.replay, sample_key, self.batch, self.beta(steps), limit)
        return sample, self.agent.bellman_target(state.train, sample.batch, key, steps), key

    def _update_towards(self, state: LoopState, drawn: Any) -> LoopState:
        (sample, target, key), steps = drawn, self._steps(state)
        train, info = self.agent.update_towards(target, state.train, sample.batch, key, steps)
        priorities = self.replay.reprioritise(state.priorities, sample.slots, info.priorities)
        return state._replace(train=train, priorities=priorities, tally=tallied(state.tally, info))

    def _steps(self, state: LoopState) -> Array:
        return jnp.float32(state.clock) * self.envs  # as a float, since it can pass 2³¹


def tallied(tally: Tally | None, info: UpdateInfo) -> Tally:
    """The tally after one more update."""
    sums = jax.tree.map(lambda x: jnp.where(info.finite, x, 0), info.metrics)
    new = Tally(sums, jnp.int32(info.finite), jnp.int32(~info.finite))
    return new if tally is None else jax.tree.map(jnp.add, tally, new)
