"""What an explorer is, and what it sees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from distjax.agents.numbers import pytree
from distjax.config.errors import ConfigError
from distjax.config.spec import Spec
from distjax.ops.distribution import Distribution


class ExplorerInputs(NamedTuple):
    """One step of all the environments.

    Attributes:
        distributions: Every action's return, `[envs, actions, atoms]`.
        values: What a greedy agent maximises: the means, or their distortion by a risk measure.
            An illegal action has -∞.
        first: The observation starts an episode.
        steps: Taken so far, over all environments.
        key: New at each step.
        mask: The legal actions, or None if all are.
    """

    distributions: Distribution
    values: Float[Array, "envs actions"]
    observations: Shaped[Array, "envs ..."]
    features: Float[Array, "envs features"]
    first: Bool[Array, " envs"]
    steps: Any
    key: Array
    mask: Bool[Array, "envs actions"] | None = None


class Explorer(ABC):
    """Subclasses write `choose`, and `init` if they keep a state from step to step."""

    def init(self, key: Array, envs: int, spec: Spec) -> Any:
        """The state at the start of a run: a tree of arrays, which is saved with the run."""
        return None

    @abstractmethod
    def choose(self, inputs: ExplorerInputs, state: Any) -> tuple[Int[Array, " envs"], Any]:
        """An action for each environment, and the next state."""

    def metrics(self, taken: Distribution, steps: Any) -> dict[str, Array]:
        """What to log of an update's predictions for the actions that were taken."""
        return {}


@pytree()
@dataclass(frozen=True)
class Greedy(Explorer):
    """The action of highest value. Noisy layers or ε-greedy then do the exploring."""

    def choose(self, inputs: ExplorerInputs, state: None) -> tuple[Array, None]:
        return inputs.values.argmax(axis=-1), state


def checked_choice(explorer: Explorer, inputs: ExplorerInputs, state: Any) -> tuple[Array, Any]:
    """`explorer.choose`, refused unless it gives actions and a state of unchanged form.

    An illegal action gives way to the greedy one.
    """
    result, envs = explorer.choose(inputs, state), len(inputs.values)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ConfigError("an explorer's choose() must return (actions, state)")
    actions = jnp.asarray(result[0])
    if actions.shape != (envs,) or not jnp.issubdtype(actions.dtype, jnp.integer):
        raise ConfigError(
            f"an explorer must give an integer for each of the {envs} environments, "
            f"not {actions.dtype} of shape {actions.shape}"
        )
    if (before := _form(state)) != (after := _form(result[1])):
        raise ConfigError(
            f"an explorer's state must keep the form that init() gave it: {before}, not {after}"
        )
    if inputs.mask is not None:
        is_legal = jnp.asarray(inputs.mask)[jnp.arange(envs), actions]
        actions = jnp.where(is_legal, actions, inputs.values.argmax(axis=-1))
    return actions.astype(jnp.int32), result[1]


def _form(state: Any) -> Any:
    return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", state)
