"""How fixed weights act through an episode, in evaluations and in videos."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from distjax.agents.episode_cvar import next_thresholds
from distjax.agents.model import Model
from distjax.agents.numbers import Skeleton, split_numbers
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import own_parts
from distjax.experience import frames
from distjax.networks.network import Params


class Memory(NamedTuple):
    """What each episode carries from step to step: its last frames, and `episode-cvar`'s b."""

    ring: frames.FrameRing
    thresholds: Float[Array, " episodes"]

    @classmethod
    def empty(cls, spec: Spec, episodes: int) -> "Memory":
        return cls(frames.empty_ring(spec, spec.stack, episodes), jnp.zeros(episodes))


class Seen(NamedTuple):
    """Each episode's newest frame, the reward that came with it, and which episodes are to act."""

    frame: Any
    first: Bool[Any, " episodes"]
    reward: Float[Any, " episodes"]
    playing: Int[Any, " batch"]


class Decision(NamedTuple):
    """The actions of the episodes that are playing, and what a `summary` made of their returns."""

    actions: Int[Array, " batch"]
    summary: Any


# From every action's distribution of returns, and the actions taken.
Summary = Callable[[Any, Array], Any]
Actor = functools.partial[tuple[Memory, Decision]]


def make_actor(model: Model, config: Config, summary: Summary | None = None) -> Actor:
    """A compiled function of the memory, which it donates, the weights, a step and a seed."""
    numbers, skeleton = split_numbers((model, config.eval.epsilon or None, config.target.gamma))
    # The code of a user's own part may have changed since it was last compiled.
    compile_actor = _compile if own_parts(config) else _compile_once
    return functools.partial(compile_actor(skeleton, config.eval.noise, summary), numbers)


def _compile(skeleton: Skeleton, noisy: bool, summary: Summary | None) -> Any:
    def act(
        numbers: Array, memory: Memory, params: Params, seen: Seen, seed: Array
    ) -> tuple[Memory, Decision]:
        model, epsilon, gamma = skeleton.fill(numbers)
        ring = frames.push(memory.ring, seen.frame, seen.first)
        observations = frames.newest(ring, model.network.spec, seen.playing)
        memory, thresholds = memory._replace(ring=ring), None
        if model.episode_eta is not None:
            first, later = (
                seen.first[seen.playing],
                next_thresholds(memory.thresholds, seen.reward, gamma),
            )
            thresholds = jax.lax.cond(
                first.any(),
                lambda x: jnp.where(first, model.first_thresholds(params, observations), x),
                lambda x: x,
                later[seen.playing],
            )
            memory = memory._replace(thresholds=later.at[seen.playing].set(thresholds))
        key = jax.random.fold_in(jax.random.PRNGKey(seed), ring.clock)
        actions = model.act(params, observations, key, thresholds, epsilon=epsilon, noisy=noisy)
        if summary is None:
            return memory, Decision(actions, None)
        returns = model.neutral().choices(params, observations, None, thresholds).distributions
        return memory, Decision(actions, summary(returns, actions))

    return jax.jit(act, donate_argnums=1)


_compile_once = functools.lru_cache(_compile)
