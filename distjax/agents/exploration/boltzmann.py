"""Boltzmann exploration."""

from dataclasses import dataclass

import jax
from jaxtyping import Array

from distjax.agents.exploration.base import Explorer, ExplorerInputs
from distjax.agents.numbers import check_number, pytree


@pytree("temperature")
@dataclass(frozen=True)
class Boltzmann(Explorer):
    """Draws from softmax(Q / temperature). The temperature is in the units of the return."""

    temperature: float = 0.1

    def __post_init__(self) -> None:
        check_number(self, "temperature", 1e-9, 1e30)

    def choose(self, inputs: ExplorerInputs, state: None) -> tuple[Array, None]:
        advantages = inputs.values - inputs.values.max(axis=-1, keepdims=True)
        return jax.random.categorical(inputs.key, advantages / self.temperature), state
