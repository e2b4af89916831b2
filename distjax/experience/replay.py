"""A store of steps, from which n-step transitions are drawn."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Shaped

from distjax.agents.batch import Batch
from distjax.agents.numbers import pytree
from distjax.config.errors import ConfigError
from distjax.config.spec import Spec
from distjax.experience import frames, sum_tree
from distjax.experience.priorities import ByRank, Priorities, Proportional, importance_weights
from distjax.ops.returns import n_step_return


class Arrival(NamedTuple):
    """One step of each environment: its new frame, and the action and reward that led there.

    Attributes:
        first: The frame starts an episode, so no transition leads to it. An episode that ended
            without `terminal` was truncated.
        terminal: Nothing is bootstrapped from this frame.
    """

    frame: Shaped[ArrayLike, "envs ..."]
    action: Int[ArrayLike, " envs"]
    reward: Float[ArrayLike, " envs"]
    first: Bool[ArrayLike, " envs"]
    terminal: Bool[ArrayLike, " envs"]


class ReplayState(NamedTuple):
    """The arrivals, by row and environment. Slot `row * envs + env` starts at that frame."""

    ring: frames.FrameRing
    actions: Int[Array, "rows envs"]
    rewards: Float[Array, "rows envs"]
    terminals: Bool[Array, "rows envs"]
    priorities: Any


class Sample(NamedTuple):
    """Transitions, where they are, and the chance of drawing each (0 from an empty replay)."""

    batch: Batch
    slots: Int[Array, " batch"]
    probabilities: Float[Array, " batch"]


@pytree("gamma")
@dataclass(frozen=True)
class Replay:
    """Pure functions over a `ReplayState`. Jit them with the state donated, and write first.

    Attributes:
        capacity: Frames kept, over all environments.
        priority: The exponent ω of p ∝ priority^ω; 0 is uniform.
        by_rank: A priority is 1 / the rank of a loss, not the loss. Call `rerank` now and then.
    """

    spec: Spec
    capacity: int
    envs: int = 1
    n: int = 1
    gamma: float = 0.99
    priority: float = 0.0
    by_rank: bool = False

    def __post_init__(self) -> None:
        least = (self.spec.stack + self.n + 1) * self.envs
        if self.rows * self.envs < least:
            raise ConfigError(
                f"--replay.capacity must be at least {least} for {self.envs} environments "
                f"and {self.n}-step returns, not {self.capacity}"
            )

    @property
    def rows(self) -> int:
        return -(-self.capacity // self.envs)

    @property
    def sampler(self) -> Proportional:
        return ByRank(self.priority) if self.by_rank else Proportional(self.priority)

    def init(self) -> ReplayState:
        """An empty replay."""
        shape = (self.rows, self.envs)
        return ReplayState(
            frames.empty_ring(self.spec, *shape),
            jnp.zeros(shape, jnp.int32),
            jnp.zeros(shape, jnp.float32),
            jnp.zeros(shape, bool),
            self.sampler.init(jnp.zeros(self.rows * self.envs, bool)),
        )

    def add(self, state: ReplayState, arrival: Arrival) -> ReplayState:
        """Writes one step, which completes the transitions of n steps ago and breaks the oldest."""
        clock, row = state.ring.clock, state.ring.clock % self.rows
        frame = jnp.asarray(arrival.frame)
        self._check_frames(frame)
        ring = frames.push(state.ring, frame, jnp.asarray(arrival.first))
        completed = (clock >= self.n) & (ring.ages[(row - self.n + 1) % self.rows] > 0)
        changed = (row + jnp.array([-self.n, self.spec.stack - 1])) % self.rows
        slots = (changed[:, None] * self.envs + jnp.arange(self.envs)[None]).reshape(-1)
        return ReplayState(
            ring,
            state.actions.at[row].set(arrival.action),
            state.rewards.at[row].set(arrival.reward),
            state.terminals.at[row].set(arrival.terminal),
            self.sampler.add(state.priorities, slots, jnp.pad(completed, (0, self.envs))),
        )

    def filled(self, state: ReplayState, ages: Array, *steps: Array) -> ReplayState:
        """Takes the ages, actions, rewards and terminals of all rows at once, oldest first.

        The last n + 1 rows must be empty. The frames are left to the caller.
        """
        has_its_stack = jnp.arange(self.rows)[:, None] >= jnp.minimum(ages, self.spec.stack - 1)
        complete = has_its_stack & jnp.pad(ages[1:] > 0, ((0, 1), (0, 0)))
        ring = state.ring._replace(ages=ages, clock=jnp.int32(self.rows))
        return ReplayState._make([ring, *steps, self.sampler.init(complete.reshape(-1))])

    def _check_frames(self, frame: Array) -> None:
        spec = self.spec
        would_round = jnp.issubdtype(spec.dtype, jnp.integer) and jnp.isdtype(
            frame.dtype, "real floating"
        )
        if frame.size != self.envs * math.prod(spec.shape) or would_round:
            raise ValueError(
                f"frames must be {spec.dtype} of shape {[self.envs, *spec.shape]}, "
                f"not {frame.dtype} of shape {list(frame.shape)}"
            )

    def observation(self, state: ReplayState) -> Array:
        """What each environment shows now, stacked as `sample` will stack it."""
        return frames.newest(state.ring, self.spec)

    def sample(
        self,
        state: ReplayState,
        key: Array,
        size: int,
        beta: ArrayLike = 1.0,
        limit: ArrayLike | None = None,
    ) -> Sample:
        """Draws transitions, stratified and with importance weights if they have priorities.

        A return ends before its nth step once its rewards' distances from the batch's mean reward
        add up to over `limit`. That choice looks at no later step, so it adds no bias.
        """
        fractions = jax.random.uniform(key, (size,))
        if self.priority:
            fractions = (jnp.arange(size, dtype=fractions.dtype) + fractions) / size
        sample = self.find(state, fractions, limit)
        weight = importance_weights(sample.probabilities, beta if self.priority else 0.0)
        return sample._replace(batch=sample.batch._replace(weight=weight))

    def find(
        self, state: ReplayState, fractions: Float[Array, " batch"], limit: ArrayLike | None = None
    ) -> Sample:
        """The transitions at these fractions of the total mass."""
        tree = state.priorities.tree
        slots, masses = sum_tree.find(tree, fractions)
        batch = self.transitions(state, slots, limit)
        return Sample(batch, slots, jnp.where(masses > 0, masses / sum_tree.total(tree), 0))

    def transitions(
        self, state: ReplayState, slots: Int[Array, " batch"], limit: ArrayLike | None = None
    ) -> Batch:
        """Those that start at these slots."""
        rows, envs = slots // self.envs, slots % self.envs
        ahead = (rows[:, None] + jnp.arange(1, self.n + 1)[None]) % self.rows, envs[:, None]
        # A step was its episode's last if the next one is a first.
        last = state.ring.ages[(ahead[0] + 1) % self.rows, ahead[1]] == 0
        rewards = state.rewards[ahead]
        if limit is not None:
            last |= jnp.abs(rewards - rewards[:, 0].mean()).cumsum(axis=-1) > limit
        reward, discount, steps = n_step_return(rewards, state.terminals[ahead], last, self.gamma)
        return Batch(
            frames.stacks(state.ring, self.spec, rows, envs),
            state.actions[ahead[0][:, 0], envs],
            reward,
            discount,
            frames.stacks(state.ring, self.spec, (rows + steps) % self.rows, envs),
        )

    def reprioritise(
        self, priorities: Priorities, slots: Int[Array, " batch"], values: Float[Array, " batch"]
    ) -> Priorities:
        """Gives drawn slots new priorities. One that is not finite keeps its old mass."""
        return self.sampler.update(priorities, slots, values)

    def rerank(self, priorities: Priorities) -> Priorities:
        """Brings priorities by rank up to date. It takes a pass over all slots."""
        return self.sampler.rerank(priorities)
