"""The whole loop as one program, for environments that are JAX's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from distjax.experience.replay import Arrival
from distjax.runtime.engine import changes
from distjax.training.steps.base import LoopState, LoopStep


class Games(NamedTuple):
    """The score and the length of each game that ended with a step. Elsewhere the length is 0."""

    score: Float[Array, "strides steps envs"]
    length: Int[Array, "strides steps envs"]


@changes(*LoopState._fields, shared_inputs=True)
def play(
    step: LoopStep,
    state: LoopState,
    copies: Bool[Array, " strides"],
    count: Int[Array, ""] | None,
    *,
    stride: int,
    updates: int,
) -> tuple[LoopState, Games]:
    """Takes `stride` vector steps and then `updates` updates, over and over.

    Args:
        copies: After which strides the weights are copied to the target network.
        count: How many of those strides to take. With None it is all, and the compiler knows.
    """

    def take_stride(index: Array, carry: tuple[LoopState, Games]) -> tuple[LoopState, Games]:
        state, games = carry
        state, ended = _take_steps(step, state, stride)
        if updates:
            state, _ = step.learn(state, updates)
        train = state.train
        target_params = optax.tree.where(copies[index], train.params, train.target_params)
        state = state._replace(train=train._replace(target_params=target_params))
        return state, jax.tree.map(lambda rows, x: rows.at[index].set(x), games, ended)

    shape = len(copies), stride, step.envs
    games = Games(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32))
    return jax.lax.fori_loop(
        0, len(copies) if count is None else count, take_stride, (state, games)
    )


def _take_steps(step: LoopStep, state: LoopState, count: int) -> tuple[LoopState, Games]:
    world, train = step.world, state.train
    assert world is not None

    def take_step(state: Any, _: Any) -> tuple[LoopState, Games]:
        state, actions = step.choose(state._replace(train=train))
        envs, (frame, reward, first, terminated, _) = world.step(state.world, actions)
        arrival = Arrival(frame, actions, world.learnt_reward(reward), first, terminated)
        state, _ = step.write(state._replace(world=envs), arrival)
        return state._replace(train=None), Games(envs.score, envs.length * envs.ended)  # type: ignore[arg-type]

    # The weights are only read, so the loop does not carry them.
    state, games = jax.lax.scan(take_step, state._replace(train=None), length=count)  # type: ignore[arg-type]
    return state._replace(train=train), games
