"""Everything that follows the clock. `steps` counts steps over all environments."""

import math
from dataclasses import dataclass
from fractions import Fraction

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from distjax.config.settings import Config
from distjax.ops.quantile import dltv_schedule


@dataclass(frozen=True)
class Schedule:
    """The counts are exact on the host, past 2³¹ too; the rates are computed on the device."""

    config: Config

    @property
    def warmup(self) -> int:
        """In whole vector steps, and at least until the first n-step transitions are whole."""
        config, envs = self.config, self.config.environment.count
        return max(math.ceil(config.replay.warmup / envs), config.target.n) * envs

    @property
    def horizon(self) -> float:
        """The step at which β and the step size reach their final values."""
        return (self.config.horizon or self.config.frames) / self.config.frames_per_step

    def updates(self, steps: int) -> int:
        """How many updates are due in all."""
        period = Fraction(self.config.replay.steps_per_update).limit_denominator(1000)
        return max(0, math.floor((steps - self.warmup) / period))

    def target_copies(self, steps: int) -> int:
        """How many copies to the target network are due in all."""
        return steps // self.config.target.period

    def epsilon(self, steps: ArrayLike) -> Array | None:
        """1 through the warm-up, then falling linearly; None if there is no ε-greedy."""
        policy = self.config.policy
        if not policy.epsilon:
            return None
        fall = policy.epsilon_steps or self.horizon / 20
        return self._ramp(steps, self.warmup + fall, 1.0, policy.epsilon)

    def beta(self, steps: ArrayLike) -> Array:
        """The importance exponent."""
        replay = self.config.replay
        return self._ramp(steps, self.horizon, replay.beta, replay.beta_final)

    def learning_rate(self, updates: ArrayLike) -> Array:
        """The step size, by the optimiser's own count of updates."""
        optimizer = self.config.optimizer
        steps = jnp.float32(updates) * self.config.replay.steps_per_update + self.warmup
        return optimizer.learning_rate * self._ramp(steps, self.horizon, 1.0, optimizer.decay)

    def bonus(self, steps: ArrayLike) -> Array | None:
        """DLTV's c_t; None if there is no bonus."""
        c = self.config.policy.dltv
        return dltv_schedule(c, jnp.maximum(steps, 2.0)) if c else None

    def _ramp(self, steps: ArrayLike, end: float, first: float, last: float) -> Array:
        progress = (jnp.float32(steps) - self.warmup) / float(max(end - self.warmup, 1))
        return first + (last - first) * jnp.clip(progress, 0, 1)
