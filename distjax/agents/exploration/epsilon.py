"""ε-greedy, and its form with held actions, after Dabney et al. (2021)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from distjax.agents.exploration.base import Explorer, ExplorerInputs, checked_choice
from distjax.agents.numbers import pytree
from distjax.agents.schedule import Ramp
from distjax.config.spec import Spec
from distjax.ops.distribution import Distribution


def with_random_actions(
    actions: Int[Array, " envs"],
    num_actions: int,
    epsilon: ArrayLike,
    uniform_draws: Float[Array, "2 envs"],
    mask: Bool[Array, "envs actions"] | None = None,
) -> Int[Array, " envs"]:
    """Replaces a share ε of the actions. The two draws decide whether, and by which."""
    whether, which = uniform_draws
    if mask is None:
        random_actions = which * num_actions
    else:
        legal_so_far = jnp.cumsum(mask, axis=-1)
        random_actions = (legal_so_far > which[:, None] * legal_so_far[:, -1:]).argmax(axis=-1)
    return jnp.where(whether < epsilon, random_actions.astype(actions.dtype), actions)


@pytree("epsilon", "otherwise")
@dataclass(frozen=True)
class EpsilonGreedy(Explorer):
    """A random action with probability ε, and otherwise another explorer's."""

    epsilon: Ramp
    otherwise: Explorer

    def init(self, key: Array, envs: int, spec: Spec) -> Any:
        return {"otherwise": self.otherwise.init(jax.random.fold_in(key, 0), envs, spec)}

    def choose(self, inputs: ExplorerInputs, state: Any) -> tuple[Array, Any]:
        draws, state = self.uniform_draws(inputs, state)
        passed_on = inputs._replace(key=jax.random.fold_in(inputs.key, 2**31))
        actions, inner = checked_choice(self.otherwise, passed_on, state["otherwise"])
        epsilon, num_actions = self.epsilon(inputs.steps), inputs.values.shape[-1]
        actions = with_random_actions(actions, num_actions, epsilon, draws, inputs.mask)
        return actions, state | {"otherwise": inner}

    def uniform_draws(self, inputs: ExplorerInputs, state: Any) -> tuple[Array, Any]:
        """Those of `with_random_actions`, and the next state."""
        return jax.random.uniform(inputs.key, (2, len(inputs.values))), state

    def metrics(self, taken: Distribution, steps: Any) -> dict[str, Array]:
        return self.otherwise.metrics(taken, steps)


@pytree("epsilon", "otherwise")
@dataclass(frozen=True)
class HeldEpsilonGreedy(EpsilonGreedy):
    """The environments keep their draws for `hold`, `hold // 2`, ..., 1 steps, in that order.

    The share of random actions is still ε. Actions that are drawn anew at each step cancel out,
    and hardly ever cross Freeway's road.
    """

    hold: int

    def init(self, key: Array, envs: int, spec: Spec) -> Any:
        return super().init(key, envs, spec) | {"key": key, "clock": jnp.int32(0)}

    def uniform_draws(self, inputs: ExplorerInputs, state: Any) -> tuple[Array, Any]:
        def draw(env: Array, period: Array) -> Array:
            key = jax.random.fold_in(jax.random.fold_in(state["key"], env), period)
            return jax.random.uniform(key, (2,))

        envs, clock = jnp.arange(len(inputs.values)), state["clock"] + 1
        periods = clock // (self.hold >> envs % self.hold.bit_length())
        return jax.vmap(draw, out_axes=1)(envs, periods), state | {"clock": clock}
