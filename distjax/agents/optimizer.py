"""The gradient step."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool

from distjax.agents.schedule import Schedule
from distjax.config.errors import ConfigError
from distjax.config.parts import is_own, load_part
from distjax.networks.network import Params


def make_optimizer(schedule: Schedule) -> optax.GradientTransformation:
    """The user's own as it is, or a built-in one with its clipping and step size."""
    settings = schedule.config.optimizer
    if is_own(settings.kind):
        optimizer = load_part(settings.kind)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ConfigError(
                f"--optimizer.kind must be an optimiser, like optax.adam(1e-3), not {optimizer!r}"
            )
        return optimizer
    if settings.kind == "adam":
        optimizer = optax.adam(schedule.learning_rate, eps=settings.eps)
    else:
        optimizer = optax.rmsprop(schedule.learning_rate, 0.95, settings.eps, centered=True)
    if settings.max_norm is None:
        return optimizer
    return optax.chain(_clip(settings.max_norm), optimizer)


def _clip(max_norm: float) -> optax.GradientTransformation:
    """`optax.clip_by_global_norm` as one factor, which spares a copy of the gradient."""

    def scale(grads: Any, _: Any) -> Any:
        return optax.tree.scale(max_norm / jnp.maximum(optax.tree.norm(grads), max_norm), grads)

    return optax.stateless(scale)


def step_if(
    wanted: Bool[Array, ""],
    optimizer: optax.GradientTransformation,
    grads: Params,
    params: Params,
    state: Any,
) -> tuple[Params, Any]:
    """The weights and the optimiser's state after a step, or as they are if it is not wanted."""

    def step(params: Params, state: Any) -> tuple[Params, Any]:
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    # A branch lets a CPU work in place, but would make a GPU wait for the host.
    return jax.lax.platform_dependent(
        params,
        state,
        cpu=lambda *old: jax.lax.cond(wanted, step, lambda *same: same, *old),
        default=lambda *old: optax.tree.where(wanted, step(*old), old),
    )
