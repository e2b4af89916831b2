"""The gradient step."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from distjax.agents.schedule import Schedule
from distjax.config.errors import ConfigError
from distjax.config.parts import is_own, load_part
from distjax.networks.network import Params


@dataclass(frozen=True)
class Optimizer:
    """An Optax optimiser, behind clipping by the gradient's global norm."""

    rule: optax.GradientTransformation
    max_norm: float | None = None

    def step_if(
        self,
        wanted: Bool[Array, ""],
        grads: Params,
        norm: Float[Array, ""],
        params: Params,
        state: Any,
    ) -> tuple[Params, Any]:
        """The weights and the rule's state after a step, or as they are if it is not wanted."""
        # Optax's own clipping would take the norm again, and write out a copy of the gradient.
        scale = 1.0 if self.max_norm is None else self.max_norm / jnp.maximum(norm, self.max_norm)

        def step(params: Params, state: Any) -> tuple[Params, Any]:
            updates, state = self.rule.update(optax.tree.scale(scale, grads), state, params)
            return optax.apply_updates(params, updates), state

        # A branch lets a CPU work in place, but would make a GPU wait for the host.
        return jax.lax.platform_dependent(
            params,
            state,
            cpu=lambda *old: jax.lax.cond(wanted, step, lambda *same: same, *old),
            default=lambda *old: optax.tree.where(wanted, step(*old), old),
        )


def make_optimizer(schedule: Schedule) -> Optimizer:
    """The user's own as it is, or a built-in one with its clipping and step size."""
    settings = schedule.config.optimizer
    if is_own(settings.kind):
        rule = load_part(settings.kind)
        if not (hasattr(rule, "init") and hasattr(rule, "update")):
            raise ConfigError(
                f"--optimizer.kind must be an optimiser, like optax.adam(1e-3), not {rule!r}"
            )
        return Optimizer(rule)
    if settings.kind == "adam":
        rule = optax.adam(schedule.learning_rate, eps=settings.eps)
    else:
        rule = optax.rmsprop(schedule.learning_rate, 0.95, settings.eps, centered=True)
    return Optimizer(rule, settings.max_norm)
