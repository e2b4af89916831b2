"""Many copies of a JAX environment, which step together as one pure function."""

import hashlib
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from distjax.agents.fingerprint import traced_program
from distjax.config.errors import ConfigError
from distjax.config.settings import DEFAULT_MAX_STEPS, EnvironmentSettings
from distjax.envs.gym.spaces import read_spec
from distjax.envs.jax.base import JaxEnv
from distjax.envs.jax.observations import MASK, frame_of, named_leaves, observation_space

_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)
_ACTION = jax.ShapeDtypeStruct((), jnp.int32)


class WorldState(NamedTuple):
    """For each environment: the arrays of its own state, its key, and its episode so far."""

    arrays: list[Array]
    key: Array
    score: Float[Array, " envs"]
    length: Int[Array, " envs"]
    ended: Bool[Array, " envs"]


class WorldStep(NamedTuple):
    """The fields of a `VectorStep`, for environments without lives."""

    frame: Array
    reward: Float[Array, " envs"]
    first: Bool[Array, " envs"]
    terminated: Bool[Array, " envs"]
    truncated: Bool[Array, " envs"]


class World:
    """As in a `Stream`, an environment whose episode has ended starts one on the following step.

    Building it traces the environment. Two worlds are equal if they compute the same.

    Attributes:
        settings: With the back end, the step limit and the masks filled in.
        space: Of the observations, as Gymnasium's.
        fingerprint: A hash of the traced `reset` and `step`.
    """

    def __init__(self, name: str, env: JaxEnv, settings: EnvironmentSettings) -> None:
        self._name, self._env = name, env
        state, observation = self._checked("reset", jax.eval_shape(env.reset, _KEY), (2,))
        has_mask = MASK in named_leaves(observation)
        self._max_steps = settings.max_steps or env.max_steps or DEFAULT_MAX_STEPS
        self.settings = replace(
            settings,
            backend="jax",
            max_steps=self._max_steps,
            masks=("on" if has_mask else "off") if settings.masks == "auto" else settings.masks,
        )
        self.space = observation_space(name, env.observation_space, observation)
        both = SimpleNamespace(action_space=env.action_space, observation_space=self.space)
        self.spec = read_spec(name, both, self.settings)
        # A first state often holds Python's 0 where later ones hold floats.
        self._state, later = jax.eval_shape(self._own_step, state, _ACTION, _KEY)[:2]
        for what, before, after in (
            ("state", state, self._state),
            ("observation", observation, later),
        ):
            if (first := _form(before)) != (then := _form(after)):
                raise ConfigError(
                    f"step() of {name} must keep the form of the {what} that reset() gives: "
                    f"{first}, not {then}"
                )
        arrays = jax.eval_shape(self._start, _KEY)[0]
        programs = (
            traced_program(self._start, _KEY),
            traced_program(self._go_on, arrays, _ACTION, _KEY),
        )
        self.fingerprint = hashlib.sha256(b"".join(programs)).hexdigest()[:16]
        self._identity = self.fingerprint, self.spec, self._max_steps, settings.clip_rewards

    def __eq__(self, other: object) -> bool:
        return isinstance(other, World) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def init(self, keys: Array) -> WorldState:
        """An environment for each key. The first step starts their episodes."""
        zeros = jnp.zeros(len(keys), jnp.int32)
        return WorldState(
            jax.vmap(self._start)(keys)[0], keys, jnp.float32(zeros), zeros, zeros == 0
        )

    def step(self, state: WorldState, actions: Int[Array, " envs"]) -> tuple[WorldState, WorldStep]:
        """Where the new state has `ended`, its score and length are those of a whole episode."""
        return jax.vmap(self._step_one)(state, actions)

    def learnt_reward(self, reward: Array) -> Array:
        return reward.clip(-1, 1) if self.settings.clip_rewards else reward

    def _step_one(self, state: WorldState, action: Array) -> tuple[WorldState, WorldStep]:
        key, draw = jax.random.split(state.key)
        arrays, frame, reward, terminated, truncated = self._go_on(state.arrays, action, draw)
        first, playing = state.ended, ~state.ended
        arrays, frame = jax.tree.map(
            lambda *x: jnp.where(first, *x), self._start(draw), (arrays, frame)
        )
        reward, length = jnp.where(first, 0, reward), jnp.where(first, 0, state.length + 1)
        terminated &= playing
        truncated = (truncated | (length >= self._max_steps)) & playing & ~terminated
        score = jnp.where(first, 0, state.score + reward)
        after = WorldState(arrays, key, score, length, terminated | truncated)
        return after, WorldStep(frame, reward, first, terminated, truncated)

    def _start(self, key: Array) -> tuple[list[Array], Array]:
        state, observation = self._env.reset(key)
        return self._arrays(state), frame_of(observation, self.space, self.spec)

    def _go_on(self, arrays: list[Array], action: Array, key: Array) -> tuple[Any, ...]:
        like, structure = jax.tree.flatten(self._state)
        leaves = (
            jax.random.wrap_key_data(x) if _is_key(y) else x
            for x, y in zip(arrays, like, strict=True)
        )
        state, observation, reward, *ends = self._own_step(
            jax.tree.unflatten(structure, leaves), action, key
        )
        terminated, truncated = (jnp.asarray(x, bool).reshape(()) for x in [*ends, False][:2])
        frame = frame_of(observation, self.space, self.spec)
        return self._arrays(state), frame, jnp.float32(reward).reshape(()), terminated, truncated

    def _own_step(self, state: Any, action: Array, key: Array) -> tuple[Any, ...]:
        result = self._env.step(state, self.spec.env_action(action, jnp.stack), key)
        if any(jnp.size(x) != 1 for x in self._checked("step", result, (4, 5))[2:]):
            raise ConfigError(
                f"step() of {self._name} must return (state, observation, reward, terminated), "
                "with one reward and one flag"
            )
        return result

    def _arrays(self, state: Any) -> list[Array]:
        """A state as plain arrays of fixed types, which a loop can carry and a checkpoint hold."""
        return [
            jax.random.key_data(x) if _is_key(like) else jnp.asarray(x).astype(like.dtype)
            for x, like in zip(jax.tree.leaves(state), jax.tree.leaves(self._state), strict=True)
        ]

    def _checked(self, method: str, result: Any, lengths: tuple[int, ...]) -> Any:
        if type(result) is not tuple or len(result) not in lengths:
            wanted = "state, observation" + ", reward, terminated" * (method == "step")
            raise ConfigError(f"{method}() of {self._name} must return ({wanted})")
        return result


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _form(state: Any) -> dict[str, tuple[int, ...]]:
    return {path: x.shape for path, x in named_leaves(state).items()}
