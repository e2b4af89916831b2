"""Plays a JAX environment's episodes inside a compiled loop."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from distjax.envs.jax.stream import seeded
from distjax.envs.jax.world import World
from distjax.networks.network import Params
from distjax.training.evaluation.actor import Actor, Memory, Seen

STEPS_PER_CALL = 64
# An environment's place, and its episode's score, its length, and whether it was truncated.
Ending = tuple[int, float, int, bool]


def play(world: World, act: Actor, weights: Params, seeds: list[int]) -> Iterator[list[Ending]]:
    """The episodes that end in each call, in order, for ever. The first seed is also acting's."""
    count = len(seeds)
    carry = (
        seeded(world, np.uint32(seeds)),
        Memory.empty(world.spec, count),
        np.zeros(count, np.int32),
    )
    while True:
        carry, steps = _take_steps(world, act.func, *act.args, weights, np.uint32(seeds[0]), carry)
        ended, *columns = jax.device_get(steps)
        places = ended.nonzero()[1].tolist()
        yield list(zip(places, *(column[ended].tolist() for column in columns), strict=True))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _take_steps(
    world: World, act: Any, numbers: Array, weights: Params, seed: Array, carry: Any
) -> Any:
    def take_step(carry: Any, _: None) -> tuple[Any, Any]:
        envs, memory, actions = carry
        envs, step = world.step(envs, actions)
        seen = Seen(
            step.frame, step.first, world.learnt_reward(step.reward), jnp.arange(len(actions))
        )
        memory, decision = act(numbers, memory, weights, seen, seed)
        return (envs, memory, decision.actions), (
            envs.ended,
            envs.score,
            envs.length,
            step.truncated,
        )

    return jax.lax.scan(take_step, carry, length=STEPS_PER_CALL)
