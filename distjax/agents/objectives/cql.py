"""Conservative Q-learning (Kumar et al. 2020), for learning from fixed data."""

from dataclasses import dataclass

import jax
from jaxtyping import Array

from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import Term, TermInputs

# The temperature of the logsumexp, in normalised returns: about a hundredth of their range. CQL
# pushes action values a few temperatures apart, so a higher one would keep widening that range.
TEMPERATURE = 0.04


@pytree()
@dataclass(frozen=True)
class CQL(Term):
    """α [logsumexp Q(s, ·) - Q(s, a)], over the legal actions, with α as the weight.

    It lowers the values of actions that the data do not take, whose errors nothing else corrects.
    """

    weight: float = 1.0

    def loss(self, inputs: TermInputs) -> Array:
        scale, is_normalised = inputs.return_scale, inputs.model.network.settings.normalise_returns
        temperature = TEMPERATURE * scale if is_normalised else 1.0
        soft_maximum = jax.nn.logsumexp(inputs.q_values / temperature, axis=-1, where=inputs.mask)
        gap = temperature * soft_maximum - inputs.prediction.distribution.mean()
        return gap / scale * scale**inputs.model.head.loss_degree  # in the units of the head's loss
