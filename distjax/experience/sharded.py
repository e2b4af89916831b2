"""One replay split by environment over several devices. No frame leaves its device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from distjax.experience.frames import FrameRing
from distjax.experience.replay import Arrival, Priorities, Replay, ReplayState, Sample

AXIS = "shards"
SPLIT, WHOLE, BY_ENV = P(AXIS), P(), P(None, AXIS)
# Each device has a tree of its own.
_PRIORITIES: Any = Priorities(SPLIT, WHOLE)  # type: ignore[arg-type]
_RING: Any = FrameRing(BY_ENV, BY_ENV, WHOLE)  # type: ignore[arg-type]
STATE: Any = ReplayState(_RING, BY_ENV, BY_ENV, BY_ENV, _PRIORITIES)  # type: ignore[arg-type]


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
        return Replay(self.spec, self.rows * envs, envs, self.n, self.gamma, self.priority)

    def init(self) -> ReplayState:
        return self._on_each(self.shard.init, (), STATE)()

    def add(self, state: ReplayState, arrival: Arrival) -> ReplayState:
        return self._on_each(self.shard.add, (STATE, SPLIT), STATE)(state, arrival)

    def observation(self, state: ReplayState) -> Array:
        return self._on_each(self.shard.observation, (STATE,), SPLIT)(state)

    def find(self, state: ReplayState, fractions: Array) -> Sample:
        if self.priority:
            # Stratified fractions rise through the batch: stretch each device's run over [0, 1).
            shares = fractions.reshape(self.mesh.size, -1) * self.mesh.size
            fractions = (shares - jax.numpy.arange(self.mesh.size)[:, None]).reshape(-1).clip(0)
        sample = self._on_each(self.shard.find, (STATE, SPLIT), SPLIT)(state, fractions)
        return sample._replace(probabilities=sample.probabilities / self.mesh.size)

    def reprioritise(self, priorities: Priorities, slots: Array, values: Array) -> Priorities:
        def local(*args: Any) -> Priorities:
            tree, largest = self.shard.reprioritise(*args)
            return Priorities(tree, jax.lax.pmax(largest, AXIS))

        specs = (_PRIORITIES, SPLIT, SPLIT)
        return self._on_each(local, specs, _PRIORITIES)(priorities, slots, values)

    def _on_each(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
