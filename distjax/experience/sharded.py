"""One replay split by environment over several devices. No frame leaves its device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from distjax.agents.numbers import pytree
from distjax.experience.frames import FrameRing
from distjax.experience.priorities import Priorities
from distjax.experience.replay import Arrival, Replay, ReplayState, Sample

AXIS = "shards"
SPLIT, REPLICATED, BY_ENV = P(AXIS), P(), P(None, AXIS)
# Each device has a tree and ranks of its own.
PRIORITIES = Priorities._make([SPLIT, REPLICATED, SPLIT])
_RING = FrameRing._make([BY_ENV, BY_ENV, REPLICATED])
STATE = ReplayState._make([_RING, BY_ENV, BY_ENV, BY_ENV, PRIORITIES])


@pytree("gamma")
@dataclass(frozen=True)
class ShardedReplay(Replay):
    """Each device draws an equal share of the batch from its own transitions.

    The chance of a transition is therefore its share of its own device's mass, over the number
    of devices, and the importance weights correct for just that.
    """

    mesh: Mesh = field(kw_only=True)

    @property
    def shard(self) -> Replay:
        envs = self.envs // self.mesh.size
        settings = self.n, self.gamma, self.priority, self.by_rank
        return Replay(self.spec, self.rows * envs, envs, *settings)

    def init(self) -> ReplayState:
        return self.on_each(self.shard.init, (), STATE)()

    def add(self, state: ReplayState, arrival: Arrival) -> ReplayState:
        return self.on_each(self.shard.add, (STATE, SPLIT), STATE)(state, arrival)

    def observation(self, state: ReplayState) -> Array:
        return self.on_each(self.shard.observation, (STATE,), SPLIT)(state)

    def find(self, state: ReplayState, fractions: Array, limit: Any = None) -> Sample:
        if self.priority:
            # Stratified fractions rise through the batch: stretch each device's run over [0, 1).
            shares = fractions.reshape(self.mesh.size, -1) * self.mesh.size
            fractions = (shares - jax.numpy.arange(self.mesh.size)[:, None]).reshape(-1).clip(0)
        sample = self.on_each(self.shard.find, (STATE, SPLIT, REPLICATED), SPLIT)(
            state, fractions, limit
        )
        return sample._replace(probabilities=sample.probabilities / self.mesh.size)

    def reprioritise(self, priorities: Priorities, slots: Array, values: Array) -> Priorities:
        def local(*args: Any) -> Priorities:
            new = self.shard.reprioritise(*args)
            return new._replace(largest=jax.lax.pmax(new.largest, AXIS))

        specs = (PRIORITIES, SPLIT, SPLIT)
        return self.on_each(local, specs, PRIORITIES)(priorities, slots, values)

    def rerank(self, priorities: Priorities) -> Priorities:
        return self.on_each(self.shard.rerank, (PRIORITIES,), PRIORITIES)(priorities)

    def on_each(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        """A function of one device's share, as a function of the whole."""
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
