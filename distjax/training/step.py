"""The device's half of the loop, as pure functions that know nothing of seeds or devices."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from distjax.agents.agent import Agent, TrainState, UpdateInfo
from distjax.agents.episode_cvar import next_thresholds
from distjax.agents.numbers import pytree
from distjax.agents.schedule import Ramp
from distjax.agents.statistics import STATISTICS, return_range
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
        thresholds: Those of `episode-cvar`. They are not saved, since a resume starts episodes.
    """

    train: TrainState
    store: ReplayState
    priorities: Priorities
    explorer: Any
    clock: Int[Array, ""]
    keys: Keys
    tally: Any
    thresholds: Any = None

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
        return {
            "weights": self.train.params,
            "learner": {"train": self.train._replace(params=None), "keys": self.keys},
            "explorer": self.explorer,
            "replay/steps": self.with_frames(None).replay,
        }

    def restored(self, parts: dict[str, Any], clock: Any) -> "LoopState":
        train = parts["learner"]["train"]._replace(params=parts["weights"])
        state = self._replace(train=train, keys=parts["learner"]["keys"], clock=clock)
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
        cut: A return ends once the sizes of its rewards pass this share of the returns' range.
    """

    agent: Agent
    replay: Replay
    beta: Ramp
    envs: int
    batch: int
    joint_targets: int = 1
    cut: float | None = None

    def init(self, seed: Array) -> LoopState:
        """The state before the first step."""
        weights_key, *keys = jax.random.split(jax.random.PRNGKey(seed), 3)
        train, replay, clock = self.agent.init(weights_key), self.replay.init(), jnp.int32(0)
        explorer = self.agent.explorer.init(keys[0], self.envs, self.replay.spec)
        state = LoopState(train, replay, replay.priorities, explorer, clock, Keys(*keys), None)
        state = state._replace(
            thresholds=self.agent.draw_thresholds(train.params, keys[0], self.envs)
        )
        tally = jax.eval_shape(self.update, state, keys[1]).tally
        return state.with_replay(replay)._replace(tally=jax.tree.map(jnp.zeros_like, tally))

    def partitioning(self) -> LoopState:
        """Only the replay is split over a mesh."""
        return LoopState._make([sharded.REPLICATED] * len(LoopState._fields)).with_replay(
            sharded.STATE
        )

    @changes("store", "priorities", "explorer", "clock", "thresholds", output=sharded.SPLIT)
    def act(self, state: LoopState, arrival: Arrival) -> tuple[LoopState, Int[Array, " envs"]]:
        """Writes the step that has arrived, and picks the next actions."""
        state, _ = self.write(state, arrival)
        observations, first = self.replay.observation(state.replay), jnp.asarray(arrival.first)
        key, steps = jax.random.fold_in(state.keys.act, state.clock), self._steps(state)
        # Each episode gets a threshold at random, so that the agent meets the states of all.
        thresholds = self.agent.draw_thresholds(state.train.params, key, self.envs)
        if thresholds is not None:
            later = next_thresholds(state.thresholds, arrival.reward, self.replay.gamma)
            thresholds = jnp.where(first, thresholds, later)
        actions, explorer = self.agent.explore(
            state.train.params, state.explorer, observations, first, key, steps, thresholds
        )
        return state._replace(explorer=explorer, thresholds=thresholds), actions

    @changes("store", "priorities", "clock")
    def write(self, state: LoopState, arrival: Arrival) -> tuple[LoopState, None]:
        """Adds a step to the replay."""
        state = state.with_replay(self.replay.add(state.replay, arrival))
        return state._replace(clock=state.clock + 1), None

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
        key = jax.random.fold_in(state.keys.learn, state.clock)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))
        update: Any = self.update
        inputs: Any = keys
        if 1 < count <= self.joint_targets:
            update, inputs = (
                self._update_towards,
                jax.vmap(self._with_target, (None, 0))(state, keys),
            )

        def body(learnt: dict[str, Any], given: Any) -> tuple[dict[str, Any], None]:
            new = update(state._replace(**learnt), given)
            return {name: getattr(new, name) for name in learnt}, None

        # The frames are only read, so the loop does not carry them.
        learnt = {"train": state.train, "priorities": state.priorities, "tally": state.tally}
        return state._replace(**jax.lax.scan(body, learnt, inputs)[0]), None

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
        return state._replace(train=train, priorities=priorities, tally=_added(state.tally, info))

    def _steps(self, state: LoopState) -> Array:
        return jnp.float32(state.clock) * self.envs  # as a float, since it can pass 2³¹


def _added(tally: Tally | None, info: UpdateInfo) -> Tally:
    sums = jax.tree.map(lambda x: jnp.where(info.finite, x, 0), info.metrics)
    new = Tally(sums, jnp.int32(info.finite), jnp.int32(~info.finite))
    return new if tally is None else jax.tree.map(jnp.add, tally, new)
