"""The engine of a configuration: its step, and the host's view of that step's state."""

import math
from typing import Any

import jax
import numpy as np

from distjax.agents.agent import Agent
from distjax.agents.build import make_agent
from distjax.agents.schedule import Schedule
from distjax.config.checks import blame_own_parts
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import own_parts
from distjax.experience.datasets import open_dataset
from distjax.experience.replay import Arrival, Replay
from distjax.experience.sharded import SPLIT, ShardedReplay
from distjax.networks.network import Params
from distjax.runtime.engine import Engine
from distjax.runtime.placement import OneDevice, place
from distjax.training.step import LoopState, LoopStep

# In examples. A larger pass would take much memory, and its products would be no faster.
LARGEST_TARGET_PASS = 1024


class Learner(Engine):
    """One run's, or that of several seeds that step as one."""

    state: LoopState

    def __init__(self, config: Config, spec: Spec, placement: OneDevice | None = None) -> None:
        self.config, self.spec, self.schedule = config, spec, Schedule.of(config)
        self.dataset = open_dataset(config.data) if config.data else None
        placement, agent = placement or place(config.devices), make_agent(config, spec)
        self.step = LoopStep(
            agent,
            self._make_replay(placement),
            self.schedule.ramp(config.replay.beta, config.replay.beta_final),
            config.environment.count,
            config.replay.batch,
            _joint_targets(config, agent),
            config.target.cut,
        )
        with blame_own_parts(config):
            super().__init__(self.step, placement, share=not own_parts(config))

    @property
    def most_updates(self) -> int:
        """The most updates that follow one vector step."""
        return math.ceil(self.step.envs / self.schedule.steps_per_update)

    def compile_ahead(self) -> dict[str, Any]:
        """The programs of acting and of `most_updates` updates."""
        placement, envs = self.placement, (*self.placement.runs, self.step.envs)
        sharding = placement.mesh and placement.sharding(SPLIT)  # NumPy's arrays have none
        others = ((envs, kind) for kind in (np.int32, np.float32, bool, bool))
        columns = ((*envs, *self.spec.shape), self.spec.dtype), *others
        arrival = Arrival._make(jax.ShapeDtypeStruct(*x, sharding=sharding) for x in columns)
        with blame_own_parts(self.config):
            acting = {} if self.dataset else {"act": self.compile(LoopStep.act, arrival)}
            return acting | {"learn": self.compile(LoopStep.learn, count=self.most_updates)}

    def act(self, arrival: Arrival) -> jax.Array:
        """Starts to write a step and pick the next actions, which `placement.download` awaits."""
        actions = self.run(LoopStep.act, Arrival._make(map(self.placement.upload, arrival)))  # type: ignore[arg-type]
        actions.copy_to_host_async()
        return actions

    def take_metrics(self) -> list[dict[str, float | None]]:
        """Each run's means since the last call (None without updates), and its dropped updates."""
        tally, sigmas = jax.device_get(self.run(LoopStep.take_tally))
        rows = []
        for index in map(self.placement.index, range(self.members)):
            kept = int(tally.kept[index])
            row = {name: float(x[index]) / kept if kept else None for name, x in tally.sums.items()}
            row |= {f"sigma/{layer}": float(x[index]) for layer, x in sigmas.items()}
            rows.append(row | {"dropped": int(tally.dropped[index])})
        return rows

    def weights(self, member: int) -> Params:
        """A copy on the host: a view would stop the next update from working in place."""
        index = self.placement.index(member)
        return jax.tree.map(lambda x: np.array(np.asarray(x)[index]), self.state.train.params)

    def probes(self, member: int) -> np.ndarray:
        """Some observations from the replay; none if it is empty."""
        shards, index = self.config.devices.count, self.placement.index(member)
        size = math.ceil(self.config.checkpoint.probes / shards) * shards
        sample = jax.device_get(self.run(LoopStep.peek, size=size))
        return sample.batch.observation[index][sample.probabilities[index] > 0]

    def _make_replay(self, placement: OneDevice) -> Replay:
        replay, target = self.config.replay, self.config.target
        size = replay.capacity, self.config.environment.count
        if data := self.dataset:
            size = (data.rows + target.n + self.spec.stack + 1) * data.envs, data.envs
        by_rank = replay.by_rank and replay.priority > 0
        settings = self.spec, *size, target.n, target.gamma, replay.priority, by_rank
        return (
            ShardedReplay(*settings, mesh=placement.mesh) if placement.mesh else Replay(*settings)
        )


def _joint_targets(config: Config, agent: Agent) -> int:
    """One pass for several updates reads the target network's weights once."""
    known_ahead = not config.replay.priority and not config.target.double
    # Noise gives each update weights of its own, and IQN's products are large already.
    # The patches torso has few weights to read, and is slower under `vmap`.
    saves_work = (
        config.network.noise == "none"
        and agent.model.network.embedding is None
        and config.network.torso != "patches"
    )
    return LARGEST_TARGET_PASS // config.replay.batch if known_ahead and saves_work else 1
