"""Thompson sampling from the return distributions."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from distjax.agents.exploration.base import Explorer, ExplorerInputs
from distjax.agents.numbers import pytree


@pytree()
@dataclass(frozen=True)
class Thompson(Explorer):
    """Draws one return for each action, and takes the action whose draw is highest."""

    def choose(self, inputs: ExplorerInputs, state: None) -> tuple[Array, None]:
        atom_key, tie_key = jax.random.split(inputs.key)
        locations, weights = inputs.distributions
        atoms = jax.random.categorical(atom_key, jnp.log(weights))
        returns = jnp.take_along_axis(locations, atoms[..., None], axis=-1)[..., 0]
        returns = returns if inputs.mask is None else jnp.where(inputs.mask, returns, -jnp.inf)
        # On a fixed support draws often tie, and argmax would favour the first action.
        is_best = returns == returns.max(axis=-1, keepdims=True)
        return jax.random.categorical(tie_key, jnp.log(is_best)), state
