"""The gradient step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import TERMS
from distjax.agents.schedule import Ramp
from distjax.networks.network import Params


@pytree("learning_rate", "eps", "max_norm")
@dataclass(frozen=True)
class Optimizer:
    """A built-in rule or the user's Optax optimiser, after clipping by global norm."""

    kind: Any
    learning_rate: Ramp
    eps: float
    max_norm: float | None = None

    def rule(self, of_terms: Mapping[str, Any]) -> optax.GradientTransformation:
        """For all the weights. `of_terms` are the optimisers that terms bring for their own."""
        shared = self.kind
        if self.kind == "adam":
            shared = optax.adam(self.learning_rate, eps=self.eps)
        elif self.kind == "rmsprop":
            shared = optax.rmsprop(self.learning_rate, 0.95, self.eps, centered=True)
        elif self.kind == "radam":
            shared = optax.radam(self.learning_rate, eps=self.eps)
        elif self.kind == "a3c-rmsprop":  # TensorFlow's, whose mean square starts at 1
            shared = optax.rmsprop(self.learning_rate, 0.99, self.eps, initial_scale=1)
        if not of_terms:
            return shared

        def labels(params: Params) -> Params:
            terms = {name: name if name in of_terms else "" for name in params[TERMS]}
            return dict.fromkeys(params, "") | {TERMS: terms}

        return optax.partition({"": shared, **of_terms}, labels)

    def step_if(
        self,
        wanted: Bool[Array, ""],
        rule: optax.GradientTransformation,
        grads: Params,
        norm: Float[Array, ""],
        params: Params,
        state: Any,
    ) -> tuple[Params, Any]:
        """The weights and the rule's state after a step, or as they are if it is not wanted."""
        # Optax's own clipping would take the norm again, and write out a copy of the gradient.
        scale = 1.0 if self.max_norm is None else self.max_norm / jnp.maximum(norm, self.max_norm)

        def step(params: Params, state: Any) -> tuple[Params, Any]:
            updates, state = rule.update(optax.tree.scale(scale, grads), state, params)
            return optax.apply_updates(params, updates), state

        # A branch lets a CPU work in place, but would make a GPU wait for the host.
        return jax.lax.platform_dependent(
            params,
            state,
            cpu=lambda *old: jax.lax.cond(wanted, step, lambda *same: same, *old),
            default=lambda *old: optax.tree.where(wanted, step(*old), old),
        )
