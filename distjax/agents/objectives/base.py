"""What a term of the objective is, and what it sees."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.agents.batch import Batch
from distjax.agents.heads.base import Head, Loss, Prediction
from distjax.agents.numbers import pytree
from distjax.config.errors import ConfigError
from distjax.config.spec import Spec
from distjax.networks.inputs import unpack
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.td import take_action

if TYPE_CHECKING:
    from distjax.agents.model import Model

# The weights keep the terms' own parameters under this key, by each term's name.
TERMS = "terms"


@dataclass(frozen=True)
class TermInputs:
    """One pass of the online network over a batch. Gradients flow from it to the weights.

    Returns are in the environment's own units.

    Attributes:
        model: For further passes, such as `model.features(target_params, batch.next_observation)`.
        params: All the online weights; `own_params` are those that this term's `init` made.
        raw: Every action's outputs, before the head's transform.
        taus: The quantile level of each location, where the head has any.
        target: The Bellman target of the actions taken. It carries no gradient.
        noise_key: What drew the noisy layers of this pass.
        key: For this term alone, and new in each update.
        steps: Taken so far, over all environments.
    """

    model: "Model"
    params: Params
    target_params: Params
    batch: Batch
    features: Float[Array, "batch features"]
    raw: Float[Array, "batch actions outputs"]
    taus: Array | None
    target: Distribution
    noise_key: Array
    key: Array
    steps: Any
    own_params: Any = None

    @property
    def head(self) -> Head:
        return self.model.scaled_head(self.params)

    @property
    def return_scale(self) -> Any:
        """A typical return, for a term that should not depend on units. 1 unless normalised."""
        return self.model.return_scale(self.params)

    @property
    def mask(self) -> Array | None:
        """The legal actions, or None if all are."""
        return unpack(self.batch.observation, self.model.network.spec).mask

    @property
    def distributions(self) -> Distribution:
        """Every action's return: locations and weights, both `[batch, actions, atoms]`."""
        return self.head.distribution(self.raw)

    @property
    def q_values(self) -> Float[Array, "batch actions"]:
        return self.distributions.mean()

    @property
    def prediction(self) -> Prediction:
        """For the actions that were taken."""
        raw = take_action(self.raw, self.batch.action)
        return Prediction(raw, self.head.distribution(raw), self.taus)


class Term(ABC):
    """A loss that is added to the objective. Subclasses write `loss`, and may own parameters.

    Attributes:
        weight: The agent multiplies the loss by this.
        optimizer: An Optax optimiser for the term's own parameters; None is the agent's.
    """

    weight: float = 1.0
    optimizer: Any = None

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight

    def init(self, key: Array, features: Float[Array, "1 features"], spec: Spec) -> Any:
        """The term's own parameters, if it has any. They are learnt and saved with the weights."""
        return None

    @abstractmethod
    def loss(self, inputs: TermInputs) -> Any:
        """A loss for each example or one for the batch, or that and a dictionary of metrics."""


@dataclass(frozen=True)
class FunctionTerm(Term):
    """A plain function of `TermInputs`."""

    function: Callable[[TermInputs], Any]

    def loss(self, inputs: TermInputs) -> Any:
        return self.function(inputs)


@pytree("term", "weight")
@dataclass(frozen=True)
class WeightedTerm:
    """A term in the objective. Its name labels its parameters and its metric."""

    name: str
    term: Term
    weight: float = 1.0


def init_terms(terms: Iterable[WeightedTerm], key: Array, features: Array, spec: Spec) -> Params:
    """The parameters of those terms that have any, by name."""
    found = {
        name: term.init(jax.random.fold_in(key, place), features, spec)
        for place, (name, term) in enumerate((x.name, x.term) for x in terms)
    }
    return {name: params for name, params in found.items() if params is not None}


def as_loss(result: Any, examples: int, what: str, may_be_scalar: bool = False) -> Loss:
    """Takes `losses` or `(losses, metrics)`, and refuses any other shape."""
    loss = Loss(*result) if isinstance(result, tuple) else Loss(result)
    shape = None if loss.values is None else jnp.shape(loss.values)
    if shape != (examples,) and not (may_be_scalar and shape == ()):
        found = "None" if shape is None else f"shape {shape}"
        raise ConfigError(
            f"{what} must give one value for each of the {examples} examples, not {found}"
        )
    return loss
