"""Conservative Q-learning (Kumar et al. 2020), for learning from fixed data."""

from dataclasses import dataclass

import jax
from jaxtyping import Array

from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import Term, TermInputs


@pytree()
@dataclass(frozen=True)
class CQL(Term):
    """α [logsumexp Q(s, ·) - Q(s, a)], with α as the weight.

    It lowers the values of actions that the data do not take, whose errors nothing else corrects.
    """

    weight: float = 1.0

    def loss(self, inputs: TermInputs) -> Array:
        return jax.nn.logsumexp(inputs.q_values, axis=-1) - inputs.prediction.distribution.mean()
