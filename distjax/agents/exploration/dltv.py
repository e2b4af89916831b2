"""Exploration by the decaying left-truncated variance (Zhou et al. 2020, eq. 23 to 25)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from distjax.agents.exploration.base import Explorer, ExplorerInputs
from distjax.agents.numbers import check_number, pytree
from distjax.ops.distribution import Distribution
from distjax.ops.quantile import dltv_schedule, left_truncated_variance


@pytree("c")
@dataclass(frozen=True)
class DLTV(Explorer):
    """argmax Q + c √(ln t / t) √σ₊², where σ₊² is the variance above the median."""

    c: float = 50.0

    def __post_init__(self) -> None:
        check_number(self, "c", 0, 1e6)

    def bonus(self, distributions: Distribution, steps: Any) -> Array:
        return dltv_schedule(self.c, steps) * jnp.sqrt(left_truncated_variance(*distributions))

    def choose(self, inputs: ExplorerInputs, state: None) -> tuple[Array, None]:
        optimistic = inputs.values + self.bonus(inputs.distributions, inputs.steps)
        return optimistic.argmax(axis=-1), state

    def metrics(self, taken: Distribution, steps: Any) -> dict[str, Array]:
        return {"dltv_bonus": self.bonus(taken, steps)}
