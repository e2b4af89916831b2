"""A JAX environment stepped from the host, for what looks at each step: videos and calibration."""

from collections.abc import Sequence

import jax
import numpy as np

from distjax.envs.jax.world import World, WorldState
from distjax.envs.stream import Stream, VectorStep

_step = jax.jit(World.step, static_argnums=0)


@jax.jit(static_argnums=0)
def seeded(world: World, seeds: jax.Array) -> WorldState:
    """An environment for each seed."""
    return world.init(jax.vmap(jax.random.PRNGKey)(seeds))


class JaxStream(Stream):
    """An idle environment plays on unseen."""

    def __init__(self, world: World, seeds: Sequence[int]) -> None:
        super().__init__(world.spec, len(seeds))
        self._world, self._envs = world, seeded(world, np.uint32(seeds))

    def _reset(self) -> VectorStep:
        self._envs = self._envs._replace(ended=np.ones(self.count, bool))  # type: ignore[arg-type]
        self._send([0] * self.count)
        return self._recv()

    def _send(self, actions: list[int]) -> None:
        self._envs, self._arrived = _step(self._world, self._envs, np.int32(actions))

    def _recv(self) -> VectorStep:
        frame, *others = jax.device_get(self._arrived)
        reward, first, terminated, truncated = (x * ~self._idle for x in others)
        return VectorStep(frame, reward, first, terminated, truncated, np.zeros(self.count, bool))

    def _close(self, stepping: bool) -> None:
        """There is nothing to free."""
