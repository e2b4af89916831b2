"""What follows the clock. `steps` counts steps over all environments."""

import math
from dataclasses import dataclass
from fractions import Fraction

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from distjax.agents.numbers import pytree
from distjax.config.settings import Config


@pytree("first", "last", "start", "length")
@dataclass(frozen=True)
class Ramp:
    """`first` until `start`, then a straight line that reaches `last` after `length`, and stays."""

    first: float
    last: float
    start: float
    length: float

    def __call__(self, time: ArrayLike) -> Array:
        progress = jnp.clip((jnp.float32(time) - self.start) / self.length, 0, 1)
        return self.first + (self.last - self.first) * progress


@dataclass(frozen=True)
class Schedule:
    """When updates and target copies are due. The counts are exact, past 2³¹ too.

    Attributes:
        warmup: Whole vector steps, and enough for the first n-step transitions to be complete.
        horizon: The step at which β and the step size reach their final values.
        rollout: Updates fall due only after this many steps at a time.
    """

    warmup: int
    horizon: float
    steps_per_update: Fraction
    target_period: int
    rollout: int = 1

    @classmethod
    def of(cls, config: Config) -> "Schedule":
        envs, horizon = (
            config.environment.count,
            (config.horizon or config.frames) / config.frames_per_step,
        )
        if steps := config.rollout.steps * envs:
            updates = config.rollout.epochs * config.rollout.minibatches
            # The target network's place is taken by the weights that play the rollout.
            return cls(0, horizon, Fraction(steps, updates), steps, steps)
        warmup = max(math.ceil(config.replay.warmup / envs), config.target.n) * envs
        return cls(
            0 if config.data else warmup,
            horizon,
            Fraction(config.replay.steps_per_update).limit_denominator(1000),
            config.target.period,
        )

    def updates(self, steps: int) -> int:
        """How many updates are due in all."""
        return max(0, (steps - steps % self.rollout - self.warmup) // self.steps_per_update)

    def target_copies(self, steps: int) -> int:
        """How many copies to the target network are due in all."""
        return steps // self.target_period

    def ramp(self, first: float, last: float, steps: float | None = None) -> Ramp:
        """By steps, from the end of the warm-up: to the horizon, or else for that many."""
        length = max(steps or self.horizon - self.warmup, 1)
        return Ramp(*map(float, (first, last, self.warmup, length)))

    def ramp_by_updates(self, first: float, last: float) -> Ramp:
        """The same, by the count of updates that an optimiser keeps."""
        return Ramp(first, last, 0.0, self.ramp(first, last).length / self.steps_per_update)
