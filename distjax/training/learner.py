"""The engine of a configuration: its step, and the host's view of that step's state."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from distjax.agents.schedule import Schedule
from distjax.config.checks import blame_own_parts
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import own_parts
from distjax.experience.datasets import open_dataset
from distjax.experience.replay import Arrival
from distjax.experience.sharded import SPLIT
from distjax.networks.network import Params
from distjax.runtime.engine import Engine
from distjax.runtime.placement import OneDevice, place
from distjax.training.steps.base import LoopState, LoopStep
from distjax.training.steps.build import make_step
from distjax.training.steps.play import Games, play
from distjax.training.steps.rollout import RolloutStep

# The most vector steps in one call of the compiled loop, unless a single stride is longer.
LONGEST_PLAY = 256


class Learner(Engine):
    """One run's, or that of several runs that step as one.

    Those differ in their seeds. With `members` they are these configurations, which may also differ
    in the numbers that the step takes as data.
    """

    state: LoopState

    def __init__(
        self,
        config: Config,
        spec: Spec,
        placement: OneDevice | None = None,
        members: Sequence[Config] = (),
    ) -> None:
        self.config, self.spec, self.schedule = config, spec, Schedule.of(config)
        self.dataset = open_dataset(config.data) if config.data else None
        placement = placement or place(config.devices)
        steps = [make_step(member, spec, placement.mesh) for member in members or [config]]
        self.step = steps[0]
        with blame_own_parts(config):
            super().__init__(steps, placement, share=not own_parts(config))

    def start(self, seeds: Sequence[int], clear_frames: bool = False) -> None:
        # These read the row before a run's first frame, though to no effect if it is finite.
        super().start(seeds, bool(self.config.rollout.steps or self.step.world))

    @property
    def most_strides(self) -> int:
        """In one call of `play`."""
        return max(1, LONGEST_PLAY // self.config.stride)

    @property
    def most_updates(self) -> int:
        """The most updates that follow one stride."""
        steps = max(self.step.envs * self.config.stride, self.schedule.rollout)
        return math.ceil(steps / self.schedule.steps_per_update)

    def compile_ahead(self) -> dict[str, Any]:
        """The programs of acting and of `most_updates` updates, or the one that does both."""
        placement, envs = self.placement, (*self.placement.runs, self.step.envs)
        sharding = placement.mesh and placement.sharding(SPLIT)  # NumPy's arrays have none
        others = ((envs, kind) for kind in (np.int32, np.float32, bool, bool))
        columns = ((*envs, *self.spec.shape), self.spec.dtype), *others
        arrival = Arrival._make(jax.ShapeDtypeStruct(*x, sharding=sharding) for x in columns)
        with blame_own_parts(self.config):
            if self.step.world is not None:
                copies = [False] * self.most_strides
                return {"play": self._play(self.compile, copies, self.most_updates)}
            learning = {"learn": self.compile(type(self.step).learn, count=self.most_updates)}
            if isinstance(self.step, RolloutStep):
                return {"act": self.compile(RolloutStep.choose)} | learning
            return ({} if self.dataset else {"act": self.compile(LoopStep.act, arrival)}) | learning

    def act(self, arrival: Arrival, meanwhile: Callable[[], None] = lambda: None) -> jax.Array:
        """Starts to write a step and pick the next actions, which `placement.download` awaits.

        `meanwhile` queues the updates. A replay's come after the choice, so that the environments
        need not wait for them. A rollout's come before, since the next must be the new weights'.
        """
        arrival = Arrival._make(map(self.placement.upload, arrival))  # type: ignore[arg-type]
        if isinstance(self.step, RolloutStep):
            self.run(LoopStep.write, arrival)
            meanwhile()
            return self.run(RolloutStep.choose)
        actions = self.run(LoopStep.act, arrival)
        actions.copy_to_host_async()
        meanwhile()
        return actions

    def learn(self, count: int) -> None:
        """Queues this many updates."""
        self.run(type(self.step).learn, count=count)

    def play(self, copies: Sequence[bool], updates: int) -> Games:
        """Takes a stride of a JAX environment for each of `copies`; see `steps.play`."""
        return jax.device_get(self._play(self.run, copies, updates))

    def _play(self, call: Callable[..., Any], copies: Sequence[bool], updates: int) -> Any:
        # On a CPU one program takes any number of strides. A GPU would ask the host after each.
        flags, count = np.array(copies), None
        if self.placement.device.platform == "cpu":
            flags, count = np.resize(flags, self.most_strides), np.int32(len(copies))
        return call(play, flags, count, stride=self.config.stride, updates=updates)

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
